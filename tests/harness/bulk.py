from queuety.operations import Operations


def counted(app, verb, only):
    """Count as the dashboard does. Returns the number of jobs, and a function that changes them."""
    chosen, steps = Operations(app).chosen, []
    while not steps or steps[-1].cursor:
        steps.append(chosen.count(verb, only, steps[-1].cursor if steps else None))

    def change():
        """Returns how many jobs each step has changed."""
        changes = []
        for part in filter(None, (step.part for step in steps)):
            offset = 0
            while offset is not None:
                step = chosen.change(verb, only, part, offset)
                changes, offset = [*changes, step.jobs], step.offset
        return changes

    return sum(step.jobs for step in steps), change


def changed(app, verb, only):
    return sum(counted(app, verb, only)[1]())
