"""What to write in the place of a name that people know from another job queue."""

_ATTEMPTS = "use max_attempts=, which counts the first attempt too"
_TIMEOUT = "use @app.job(timeout=)"
_RETRIED = "any exception is retried; see max_attempts= and backoff="
_ALWAYS = "leave it out: a job is never lost with its worker"
_CHAIN = "use after=, or a workflow"

OPTIONS = {
    "countdown": "use delay=",
    "eta": "use at=",
    "args": "give the job's arguments to dispatch()",
    "kwargs": "give the job's arguments to dispatch()",
    "routing_key": "use queue=",
    "task_id": "dispatch() returns the id; to avoid a duplicate use unique=True",
    "link": _CHAIN,
    "link_error": "use @app.job(failed=)",
    "on_failure": "use @app.job(failed=)",
    "bind": "call current_job() in the job",
    "base": "use @app.job(middleware=)",
    "max_retries": _ATTEMPTS,
    "autoretry_for": _RETRIED,
    "retry_backoff": "use @app.job(backoff=)",
    "default_retry_delay": "use @app.job(backoff=[seconds])",
    "time_limit": _TIMEOUT,
    "soft_time_limit": _TIMEOUT,
    "rate_limit": "use @app.job(middleware=[RateLimited(max, window)])",
    "dont_autoretry_for": "use @app.job(give_up_on=)",
    "ignore_result": "a result is stored only with @app.job(store_result=True)",
    "headers": "use metadata=",
    "acks_late": _ALWAYS,
    "reject_on_worker_lost": _ALWAYS,
}

METHODS = {
    "delay": "use .dispatch(...)",
    "delay_on_commit": "use .options(connection=connection).dispatch(...)",
    "apply_async": "use .options(...).dispatch(...)",
    "apply": "call the job itself, or use queuety.testing.run",
    "retry": "raise Retry(after=seconds)",
    "AsyncResult": "use .result(id)",
    "update_state": "use current_job().report(done, total)",
    "request": "use current_job()",
    "s": _CHAIN,
    "si": _CHAIN,
}
