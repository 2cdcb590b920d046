"""The commands on webhooks."""

import click

from queuety import checks
from queuety.cli import output
from queuety.cli.loading import any_app, app_option
from queuety.cli.values import ID, format_option, given_or_read
from queuety.errors import NotFound
from queuety.storage import webhooks
from queuety.storage.session import Session
from queuety.webhooks import EVENTS, receiver


@click.group()
@app_option
def webhook() -> None:
    """Have events posted to URLs.

    Example: queuety webhook add job.buried https://example.com/hooks/queuety
    """


@webhook.command()
@app_option
@click.argument("event", type=click.Choice(EVENTS, case_sensitive=False))
@click.argument("url")
@click.option("--secret", metavar="TEXT|@FILE|-", help="Sign each body with this, by HMAC-SHA256.")
def add(event: str, url: str, secret: str | None) -> None:
    """Register a webhook, and print its id. Adding it again only sets its secret.

    Example: queuety webhook add job.buried https://example.com/hooks/queuety --secret=@secret.txt
    """
    receiver.parse(url := url.strip())
    if secret is not None:
        given = given_or_read(secret)
        secret = checks.secret(given if isinstance(given, str) else given.decode("utf-8-sig", "replace"))

    def register(db: Session) -> int:
        for known in webhooks.registered(db).values():
            if (known.event, known.url) == (event, url):
                webhooks.set_secret(db, known.id, secret or known.secret)
                return known.id
        return webhooks.add(db, event, url, secret)

    click.echo(any_app()._database.transact(register))


@webhook.command("list")
@app_option
@format_option
def list_webhooks(form: str) -> None:
    """Show the webhooks, without their secrets and logins.

    Example: queuety webhook list
    """
    lines = [
        {"id": each.id, "event": each.event, "url": receiver.shown(each.url), "signed": bool(each.secret)}
        for each in any_app()._database.run(webhooks.registered).values()
    ]
    output.listing(
        form,
        lines,
        "There are no webhooks.",
        ("ID", "EVENT", "SIGNED", "URL"),
        lambda line: (line["id"], line["event"], "yes" if line["signed"] else "no", line["url"]),
    )


@webhook.command()
@app_option
@click.argument("id", type=ID)
def remove(id: int) -> None:
    """Remove a webhook. Its deliveries that still wait are dropped.

    Example: queuety webhook remove 3
    """
    if not any_app()._database.transact(lambda db: webhooks.remove(db, id)):
        raise NotFound(f"there is no webhook {id}; see `queuety webhook list`")
    output.say(f"Removed webhook {id}.")
