"""What happens with a key that is bad, missing or being rotated."""

import base64
from functools import partial

import pytest
from cryptography.fernet import Fernet

from queuety import Bury, PayloadError, Queuety, SettingsError, UsageError, current_job
from queuety.features.encryption.keyring import TOKEN
from queuety.operations import Operations
from queuety.pool import context
from support.waiting import eventually
from tests.features.encryption.conftest import KEY, NEW, SECRET, everything_in
from tests.features.schedules.test_stored import publish
from tests.worker.test_lasting_errors import serving


def shop(app, ran):
    """An app with a job of each kind."""
    app.job(
        lambda card: ran.append(card) or card, name="echo", encrypted=True, store_result=True, max_attempts=1
    )
    app.job(lambda: ran.append("plain"), name="plain")
    app.job(lambda batch_id: ran.append("callback"), name="finish", encrypted=True)
    refund = app.job(lambda value: ran.append(value), name="refund")

    @app.job(encrypted=True)
    def order(card: str):
        job = current_job()
        steps = job.once("charge", lambda: card, undo=refund), job.call("child", "echo", card=card)
        ran.append([*steps, job.wait_for("a"), job.wait_for("b")])
        raise Bury

    app.step(lambda state: {"n": state.get("item")}, name="step", encrypted=True)
    return app


@pytest.fixture
def release(make_app, ran):
    return lambda *keys: shop(make_app(encryption_keys=list(keys)), ran)


@pytest.mark.parametrize(
    "written",
    [f"{NEW},{KEY}", f" {NEW} , {KEY},\r\n", f"{NEW}\n{KEY}\n", f'["{NEW}", "{KEY}"]', [NEW.encode(), KEY]],
)
def test_keys_are_read_as_people_write_them(written):
    assert Queuety(encryption_keys=written)._settings.encryption_keys == (NEW.replace("/", "_"), KEY)


@pytest.mark.parametrize("bad", ["hunter2", KEY[:-2] + "=", KEY + KEY, base64.b64encode(bytes(16)).decode()])
def test_a_bad_key_is_refused_and_not_repeated(monkeypatch, bad):
    monkeypatch.setenv("QUEUETY_ENCRYPTION_KEYS", f"{KEY},{bad}")
    with pytest.raises(SettingsError, match=r"key 2 of QUEUETY_ENCRYPTION_KEYS .*openssl") as raised:
        Queuety()
    assert bad[:7] not in str(raised.value)


def test_a_token_is_plain_fernet(release, sql):
    release(KEY).dispatch("echo", {"card": SECRET})
    token = TOKEN.search(sql.job(1)["payload"])[0].rpartition(":")[2]
    assert Fernet(KEY).decrypt(token) == f'{{"card":"{SECRET}"}}'.encode()


def test_with_no_key_nothing_is_stored_and_no_dispatch_turns_it_off(release, sql):
    app, job_id = release(), release(KEY).dispatch("order", {"card": SECRET})
    before = everything_in(sql)
    for call in (
        lambda: app.dispatch("echo", {"card": SECRET}),
        lambda: app.dispatch_many("echo", [{"card": SECRET}]),
        lambda: app.schedules.set("a", "echo", {"card": SECRET}, every=1),
        lambda: app.workflow("w").then("step").dispatch({"card": SECRET}),
    ):
        with pytest.raises(SettingsError, match="needs a key; set QUEUETY_ENCRYPTION_KEYS"):
            call()
    with pytest.raises(SettingsError, match=r"encrypted with the key \w{8}, .* add that key"):
        Queuety(database_url=sql.url).jobs.signal(job_id, "a", SECRET)
    with pytest.raises(UsageError, match="cannot turn that off"):
        app.dispatch("echo", {"card": SECRET}, encrypted=False)
    assert everything_in(sql) == before


def test_a_tool_with_no_key_says_encrypted_and_still_steers(release, make_app):
    app, tool = release(KEY), make_app()
    done, waiting = app.dispatch("echo", {"card": SECRET}), app.dispatch("order", {"card": SECRET})
    app.jobs.signal(waiting, "a", SECRET), app.worker().flush()
    app.schedules.set("a", "echo", {"card": SECRET}, every=60)
    run_id = (
        app.workflow("w").for_each("cards", "step", on_error="continue").then("step").dispatch({"cards": [1]})
    )
    assert (tool.jobs.get(done).payload, tool.jobs.get(done).result) == ("encrypted", "encrypted")
    assert tool.jobs.get(waiting).once == {"charge": "encrypted"}
    assert (tool.schedules.get("a").payload, tool.workflows.get(run_id).state) == (
        "encrypted",
        {"cards": ["encrypted"]},
    )
    with pytest.raises(SettingsError, match="which QUEUETY_ENCRYPTION_KEYS lacks"):
        tool.jobs.result(done)
    tool.jobs.cancel(app.jobs.list(handler="step")[0].id), tool.jobs.cancel(waiting), tool.schedules.run("a")
    assert app.worker().flush() == 3
    assert app.workflows.get(run_id).status == "completed"


@pytest.mark.parametrize("keys", [(), (NEW,)])
@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_worker_that_lacks_the_key_leaves_the_jobs_waiting(release, sql, ran, keys, concurrency):
    good = release(KEY)
    good.dispatch_many("echo", [{"card": n} for n in range(50)]), good.dispatch("plain")
    good.workflow("w").then("step").dispatch({"card": SECRET})
    assert (release(*keys).worker(concurrency=concurrency).flush(), ran) == (1, ["plain"])
    assert sql.count("status = 'pending' AND attempts = 0") == 51
    assert (good.worker().flush(), ran[1:]) == (51, list(range(50)))


def test_it_reports_a_problem_and_in_time_gets_past_jobs_whose_key_is_lost(release, sql, ran, monkeypatch):
    monkeypatch.setattr(context, "_KEYLESS_PATIENCE_SECONDS", 0.2)
    release(KEY).dispatch_many("echo", [{"card": "lost"}] * 40)
    (app := release(NEW)).dispatch("echo", {"card": "readable"})
    with serving(app) as shared:
        eventually(lambda: ran == ["readable"])
        (problem,) = shared.problems.current()
        eventually(lambda: "a worker cannot run such jobs: a value is encrypted" in app.jobs.explain(1))
    assert problem.startswith("jobs of echo wait, since a value is encrypted with the key ")
    assert sql.count("status = 'pending' AND attempts = 0") == 40


def test_a_signal_of_a_newer_key_waits_for_a_worker_that_has_it(release, sql, ran):
    old, new = release(KEY), release(NEW, KEY)
    job_id = old.dispatch("order", {"card": "c"})
    new.jobs.signal(job_id, "a", "a"), new.jobs.signal(job_id, "b", "b")
    old.worker().flush()
    assert sql.state(job_id) == ("pending", 0)
    new.worker().flush()
    assert ran == ["c", ["c", "c", "a", "b"], "c"]


def test_a_changed_token_buries_its_job(release, sql):
    (app := release(KEY)).dispatch("echo", {"card": SECRET})
    sql.rows("UPDATE queuety_jobs SET payload = INSERT(payload, 60, 4, 'AAAA')")
    app.worker().flush()
    assert "has been changed or cut off" in app.jobs.get(1).error


def test_a_plain_payload_that_looks_encrypted_is_not_decrypted(app, release, sql, flush, ran):
    release(KEY).dispatch("echo", {"card": SECRET}, delay=60)
    token = TOKEN.search(sql.job(1)["payload"])[0]
    job = app.job(lambda encrypted: ran.append(encrypted), name="job")
    job.dispatch(token), app.workflow("w").then(job).dispatch({"encrypted": token}), flush()
    assert ran == [token] * 2


def test_unique_gives_nothing_away_and_holds_through_a_rotation(release, make_app, sql):
    def dispatch(app, card=SECRET):
        return app.dispatch("echo", {"card": card}, unique=True)

    first = dispatch(release(KEY))
    assert (dispatch(release(KEY)), dispatch(release(KEY, NEW)), dispatch(release(NEW, KEY))) == (first,) * 3
    assert dispatch(release(KEY), "another") != first
    assert sql.job(guess := dispatch(make_app()))["payload_hash"] != sql.job(first)["payload_hash"]
    assert guess != first
    sql.rows("DELETE FROM queuety_unique_keys WHERE job_id IS NULL")
    Operations(release(NEW, KEY)).reencrypt()
    assert dispatch(release(NEW)) == first


def test_after_reencrypt_nothing_needs_the_old_key(release, sql, ran, caller):
    old = release(KEY)
    old.schedule("echo", {"card": "in code"}, every=60)
    done, waiting = old.dispatch("echo", {"card": "done"}), old.dispatch("order", {"card": "c"})
    old.jobs.signal(waiting, "a", "a")
    workflow = old.workflow("w").wait_for_signal("a").for_each("cards", "step", into="n")
    run_id = workflow.dispatch({"cards": ("x", "y")})
    old.worker().flush(), old.schedules.set("stored", "echo", {"card": "stored"}, every=60)
    (batch := old.batch("b", on_finish="finish")).add("plain")
    batch.dispatch()
    old.workflows.signal(run_id, "a", {"a": 1}, connection=(transaction := caller()))
    transaction.commit()
    rotating = Operations(release(NEW, KEY))
    rotation = rotating.reencrypt()
    assert (rotation.changed > 8, rotation.left, rotation.unreadable) == (True, 0, {})
    assert (rotating.reencrypt().changed, len(set(TOKEN.findall(everything_in(sql))))) == (0, 1)
    ran.clear()
    (new := release(NEW)).jobs.signal(waiting, "b", "b")
    new.schedules.run("stored"), new.worker().flush()
    assert sorted(map(str, ran)) == ["['c', 'c', 'a', 'b']", "c", "callback", "plain", "stored"]
    assert new.jobs.result(done) == "done"
    assert new.workflows.get(run_id).state == {"cards": ("x", "y"), "a": 1, "n": [{"n": "x"}, {"n": "y"}]}


def test_reencrypt_tells_of_rows_that_are_held_and_of_keys_that_it_lacks(release, site, caller):
    held = release(KEY).dispatch("echo", {"card": 1})
    (transaction := caller()).query(f"SELECT 1 FROM queuety_jobs WHERE id = {held} FOR UPDATE")
    assert "1 row may still need" in site.run("reencrypt", expect=1, encryption_keys=f"{NEW},{KEY}").stderr
    transaction.rollback()
    assert "1 value could not be read" in site.run("reencrypt", expect=1, encryption_keys=NEW).stderr
    assert "Nothing needs the other keys" in site.run("reencrypt", encryption_keys=f"{NEW},{KEY}").stdout
    assert "needs a key" in site.run("reencrypt", expect=2).stderr


def test_a_process_without_a_jobs_code_does_not_store_its_schedule_in_clear(release, make_app, sql):
    publish(release(KEY))
    with pytest.raises(SettingsError, match="needs a key"):
        make_app().schedules.set("a", "echo", {"card": SECRET}, every=60)
    schedules = make_app(encryption_keys=[KEY]).schedules
    with pytest.raises(PayloadError, match="`card` is missing"):
        schedules.set("a", "echo", every=60)
    schedules.set("a", "echo", {"card": SECRET}, every=60)
    assert schedules.get("a").payload == {"card": SECRET}
    assert SECRET not in everything_in(sql)


def test_tools_still_encrypt_a_job_when_its_workers_are_gone_or_an_older_release_runs(release, make_app, sql):
    release(KEY).worker().flush()
    (plain := make_app()).job(lambda card: None, name="echo")
    plain.worker().flush()
    assert Operations(make_app()).is_encrypted("ECHO")
    for order in (plain, release(KEY)), (release(KEY), plain):
        for number, app in enumerate(order):
            publish(app, f"pool {number}")
        assert Operations(make_app()).is_encrypted("echo")
    publish(plain, "pool 0")
    assert not Operations(make_app()).is_encrypted("echo")


def test_a_step_does_not_run_where_its_undo_or_its_child_could_not_be_stored(make_app, sql, ran):
    def release(*keys):
        app = make_app(encryption_keys=list(keys))
        refund = app.job(lambda value: None, name="refund", encrypted=True)
        app.job(lambda: current_job().once("charge", lambda: ran.append(1), undo=refund), name="undoes")
        app.job(lambda: current_job().call("child", refund, 1), name="calls")
        return app

    ids = [release().dispatch(name) for name in ("undoes", "calls")]
    release().worker().flush()
    assert ([sql.state(each) for each in ids], ran) == ([("pending", 0)] * 2, [])
    release(KEY).worker().flush()
    assert ([sql.state(each)[0] for each in ids], ran) == (["completed"] * 2, [1])


def test_a_debounced_job_is_still_replaced_after_a_rotation(release, sql):
    def send(*keys):
        return release(*keys).dispatch("echo", {"card": len(keys)}, unique="k", debounce=60)

    first = send(KEY)
    assert send(NEW, KEY) == first
    Operations(release(NEW, KEY)).reencrypt()
    assert (send(NEW), sql.count()) == (first, 1)


def test_a_signal_with_the_wrong_key_is_refused(release):
    right, wrong = release(KEY), release(NEW)
    job_id = right.dispatch("order", {"card": "c"})
    run_id = right.workflow("w").wait_for_signal("a").then("step").dispatch({"card": "c"})
    for signal in partial(wrong.jobs.signal, job_id), partial(wrong.workflows.signal, run_id):
        with pytest.raises(SettingsError, match="which QUEUETY_ENCRYPTION_KEYS lacks"):
            signal("a", {"a": 1})
    assert right.jobs.signal(job_id, "a")


def test_a_pool_with_no_key_leaves_the_schedules_to_one_that_has_it(release, sql, ran):
    keyless, good = release(), release(KEY)
    for app in keyless, good:
        app.schedule("echo", {"card": "in code"}, every=0.1, overlap="skip")
    good.schedules.set("a", "echo", {"card": "stored"}, every=0.1, overlap="skip")
    with serving(keyless) as shared:
        eventually(lambda: "stored schedules of echo wait, since" in str(shared.problems.current()))
        with serving(good):
            eventually(lambda: set(ran) == {"in code", "stored"})


def test_a_list_that_a_stage_replaces_does_not_keep_its_old_type(app):
    same = app.job(lambda item: item, name="same", encrypted=True)
    run_id = app.workflow("w").for_each("items", same, into="items").dispatch({"items": (1, 2)})
    app.worker().flush()
    assert app.workflows.get(run_id).state == {"items": [1, 2]}
