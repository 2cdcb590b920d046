"""The commands on webhooks."""

import click

from queuety import checks
from queuety.cli import output
from queuety.cli.loading import app_option, operations
from queuety.cli.values import ID, format_option, given_or_read
from queuety.features.webhooks import EVENTS


@click.group()
@app_option
def webhook() -> None:
    """Add, list and remove webhooks, which post events to URLs.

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
    if secret is not None:
        given = given_or_read(secret)
        secret = checks.secret(given if isinstance(given, str) else given.decode("utf-8-sig", "replace"))
    click.echo(operations().webhooks.add(event, url, secret))


@webhook.command("list")
@app_option
@format_option
def list_webhooks(form: str) -> None:
    """Show the webhooks, without their secrets and logins.

    Example: queuety webhook list
    """
    output.listing(
        form,
        operations().webhooks.list(),
        "There are no webhooks.",
        ("ID", "EVENT", "SIGNED", "URL"),
        lambda line: (line.id, line.event, "yes" if line.signed else "no", line.url),
    )


@webhook.command()
@app_option
@click.argument("id", type=ID)
def remove(id: int) -> None:
    """Remove a webhook. Its deliveries that still wait are dropped.

    Example: queuety webhook remove 3
    """
    operations().webhooks.remove(id)
    output.say(f"Removed webhook {id}.")
