from dataclasses import dataclass

import pytest

from queuety import current_job
from queuety.jobs.payloads.masking import MASK, masked, masked_payload

SECRET = (
    "password Password new_password passwd db_pass apiKey api-key X-Api-Key APIKEY client_secret accessToken"
)
SECRET += (
    " Authorization auth private_key aws_secret_access_key session_id card_number cvv pin OTP Set-Cookie"
)
SECRET += " ssh_key stripe_key DBPass PINCode"


@pytest.mark.parametrize("key", SECRET.split())
def test_a_key_that_looks_like_a_secret_is_masked_at_any_depth_with_all_that_it_holds(key):
    assert masked({"a": [{key: {"b": "hunter2"}}]}) == {"a": [{key: MASK}]}


@pytest.mark.parametrize(
    "key", ["author", "passenger", "key", "order_key", "s3_key", "shipping", "account_id", "to"]
)
def test_other_keys_show(key):
    assert masked({key: "text"}) == {key: "text"}


def test_passwords_and_tokens_in_urls_are_masked():
    assert masked(["mysql://shop:p@ss@db/shop", "https://x.test/hook?page=2&access_token=abc#top"]) == [
        f"mysql://shop:{MASK}@db/shop",
        f"https://x.test/hook?page=2&access_token={MASK}#top",
    ]


@pytest.mark.parametrize(
    "value",
    [
        "https://hunter2@git.test/x",
        "mysql://u:a/hunter2@h/d",
        "https://x.test/?key=hunter2&sig=hunter2",
        "https://x.test/#access_token=hunter2",
        "/login?next=/reset?token=hunter2",
        "user=a&password=hunter2",
        '{"password": "hunter2"}',
        [["Authorization", "Bearer hunter2"]],
        {"name": "DB_PASSWORD", "value": "hunter2"},
        {"Name": "DB_PASSWORD", "Value": "hunter2"},
        {"ParameterKey": "DBPassword", "ParameterValue": "hunter2"},
        {"card": {"number": "hunter2"}},
        {"item": "hunter2", "item_of": "api_tokens"},
        "user[password]=hunter2",
        "user%5Bpassword%5D=hunter2",
        "next=%2Freset%3Ftoken%3Dhunter2",
        "host=db password='a hunter2'",
        ' {"credentials": {"a": 1, "b": "hunter2"}}',
        'payload: {"password": "a\\" hunter2"}',
        "{'password': 'hunter2'}",
        "<user>a</user><password>hunter2</password>",
        "Hello!\nYour password: hunter2",
        ["Authorization: Bearer hunter2"],
        "mysqldump --password hunter2 shop",
        'password = "hunter2"',
        r'body: "{\"password\": \"hunter2\"}"',
        '<wsse:Password Type="PasswordText">hunter2</wsse:Password>',
        "<password><![CDATA[hunter2]]></password>",
        ["mysqldump", "--password", "hunter2", "shop"],
    ],
)
def test_secrets_inside_text_and_in_pairs_are_masked(value):
    assert "hunter2" not in (shown := str(masked({"a": value})))
    assert MASK in shown


@pytest.mark.parametrize(
    "value",
    [
        *("https://x.test:8080/@ada?page=2", '{"a": 1}', "a=b", ["reset password", 2]),
        *("https://auth.test:8080/", "token:7", "tokens>5", "Re: your key: an update", ["ls", "--all", "x"]),
        *(
            "<a href=/reset-password>Reset it</a>",
            "mysql --no-password shop",
            ["mysql", "--no-password", "shop"],
        ),
        {"invoice": {"number": "A-7"}, "item": "tea", "name": "colour", "value": "red"},
    ],
)
def test_other_text_stays_as_it_is(value):
    assert masked({"a": value}) == {"a": value}


def test_what_follows_a_secret_in_a_command_stays():
    command = "curl -H 'Authorization: Bearer hunter2' 'https://x.test/?token=hunter2' -o out"
    assert masked(command) == f"curl -H 'Authorization: {MASK}' 'https://x.test/?token={MASK}' -o out"


def test_a_payload_that_is_no_json_shows_only_if_nothing_in_it_looks_secret():
    assert masked_payload("a:1:{}") == "a:1:{}"
    assert "hunter2" not in masked_payload('{"password": "hunter2"')
    assert masked_payload('[{"token": "hunter2"}]') == [{"token": MASK}]


def test_what_is_nested_too_deep_to_look_through_is_masked():
    assert "hunter2" not in str(masked_payload("[" * 200 + '{"token": "hunter2"}' + "]" * 200))


@pytest.mark.parametrize(
    ("names", "shown"), [(["user", "token", "count"], ["ada", MASK, 7]), (None, [MASK, MASK, 7])]
)
def test_a_tasks_positional_argument_is_masked_by_its_name_or_for_lack_of_one(names, shown):
    assert masked({"args": ["ada", "hunter2", 7], "kwargs": {}, "arg_names": names})["args"] == shown


def test_a_masked_value_that_an_error_repeats_is_not_stored_with_it(app, flush, sql):
    @app.job(max_attempts=1)
    def log_in(user: str, password: str, url: str):
        raise PermissionError(f"{user}: {password!r} and {password} were refused at {url}")

    job_id = log_in.dispatch("grace", "hunter2\\'", "https://bot:sesame@example.com/")
    flush()
    assert app.jobs.get(job_id).error.count("grace: ") == 1
    stored = str(sql.rows("SELECT error_message FROM queuety_jobs") + sql.rows("SELECT * FROM queuety_logs"))
    assert ("hunter2" in stored, "sesame" in stored, "example.com" in stored) == (False, False, True)


def test_nor_is_one_that_a_step_has_returned(app, flush):
    @app.job(max_attempts=1)
    def fetch():
        raise PermissionError(
            f"401 for {current_job().once('log in', lambda: {'access_token': 'hunter' + '2'})}"
        )

    job_id = fetch.dispatch()
    flush()
    assert app.jobs.get(job_id).error.endswith(f"401 for {{'access_token': '{MASK}'}}")


def test_nor_one_of_a_signal_or_a_child_but_an_ordinary_word_of_a_step_is(app, flush):
    child = app.job(lambda: "k3y" * 3, name="child")

    @app.job(max_attempts=1)
    def fetch():
        job = current_job()
        checked = job.once("check_signature", lambda: "invalid")
        raise ValueError(checked, job.wait_for("go"), job.call("api_token", child))

    app.jobs.signal(job_id := fetch.dispatch(), "go", {"password": "horse"})
    flush()
    assert app.jobs.get(job_id).error.endswith(f"('invalid', {{'password': '{MASK}'}}, '{MASK}')")


@dataclass
class Login:
    password: str


def test_secrets_are_known_from_what_is_stored_whatever_the_job_does_with_it(app, flush):
    @app.job
    def log_in() -> Login:
        return Login("staple")

    @app.job(max_attempts=1)
    def fetch(tree):
        job = current_job()
        values = job.call("a", log_in), job.wait_for("otp"), job.wait_for("go").pop("pin"), tree.pop("token")
        for child in tree["children"]:
            child["parent"] = tree
        raise ValueError(*values)

    job_id = fetch.dispatch({"token": "horse", "children": [{}, {}]})
    app.jobs.signal(job_id, "otp", "482913"), app.jobs.signal(job_id, "go", {"pin": "battery"})
    flush()
    assert app.jobs.get(job_id).error == f"(Login(password='{MASK}'), '{MASK}', '{MASK}', '{MASK}')"


def test_an_error_of_a_failed_hook_is_logged_without_them(app, flush, caplog):
    app.job(lambda password: 1 / 0, name="a", max_attempts=1, failed=lambda _, password: {}[password])
    app.dispatch("a", {"password": "horse"})
    flush()
    assert (f"KeyError: '{MASK}'" in caplog.text, "horse" in caplog.text) == (True, False)
