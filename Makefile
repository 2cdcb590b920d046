# Each target sets up all that it needs.

PYTHON ?= python3
BIN := .venv/bin
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/queuety
MYSQL := $(TOOLS)/mysql-8.4
# The oldest and newest that conda-forge and Debian's stable releases have. The oldest MariaDB is the installed one.
OTHER_SERVERS := $(TOOLS)/mysql-8.0.19/bin/mysqld $(TOOLS)/mysql-9.6/bin/mysqld \
	$(TOOLS)/mariadb-trixie/usr/sbin/mariadbd
NEWEST_PYTHON := $(TOOLS)/python-3.14/bin/python
CELERY_SUITE := $(TOOLS)/celery-suite-5.7.0
ACTIONLINT := $(TOOLS)/actionlint/bin/actionlint
# The benchmarks leave out their rows for MySQL where it is neither there nor to be had.
BENCH_MYSQLD = $(if $(wildcard $(MYSQL))$(shell command -v micromamba),$(MYSQL)/bin/mysqld)
# Many processes import the same modules and tests, and without bytecode each would compile them again.
unexport PYTHONDONTWRITEBYTECODE
# The tests mostly wait on other processes, so there are more runners than cores.
RUNNERS := 4
PYTEST = $(BIN)/pytest -q -n $(RUNNERS) --dist worksteal
SQL_TESTS := tests/db tests/jobs tests/features tests/admin tests/scaling/test_backlog.py tests/php tests/testing \
	$(addprefix tests/limits/,locks rates throttles test_groups_and_budgets.py test_overrides.py) tests/middleware \
	tests/web/test_pages.py tests/cli/test_queries.py tests/cli/test_actions.py \
	$(addprefix tests/worker/,test_life_of_a_job.py fetch/test_fetching.py fetch/test_fair.py execute/test_permits.py)
# The queue's own statements, and a few of each feature.
QUICK_SQL_TESTS := tests/db tests/scaling/test_backlog.py tests/limits/rates/test_windows.py tests/limits/test_overrides.py \
	$(addprefix tests/jobs/test_,claims.py dispatch.py joined_changes.py retention.py retrying.py) tests/admin/test_search.py \
	$(addprefix tests/features/,unique workflows/test_runs.py batches/test_finishing.py steps/test_saving.py steps/test_joining.py \
		durable/test_waiting.py durable/test_children.py schedules/test_stored.py encryption/test_keys.py) \
	tests/worker/test_life_of_a_job.py tests/web/test_pages.py
# Between them, these use every dependency.
LOWEST_TESTS := tests/kubernetes_operator/test_serving.py tests/db/test_session.py tests/test_settings.py \
	tests/web/test_serving.py \
	tests/jobs/payloads/test_payload.py tests/features/schedules/test_recurrence.py \
	'tests/cli/test_terminal.py::test_top_is_live_and_shows_names_as_text[1]' \
	tests/cli/test_terminal.py::test_flush_shows_progress_on_a_terminal_and_pipes_get_plain_text \
	tests/cli/test_commands.py::test_from_empty_database_to_finished_job \
	tests/pool/supervisor/test_endpoints.py::test_metrics_count_outcomes_durations_and_workers
# Those in which Django's version or its driver matters most.
DJANGO_TESTS := $(addprefix tests/contrib/django/,test_addresses.py test_connections.py \
	test_test_runners.py::test_the_suite_passes_in_parallel_and_leaves_the_real_queue_alone)

FRONT_ENDS := cli web testing kubernetes_operator recipes test_docs.py

RELEASE_TESTS := test-stress test-mysql test-servers test-lowest test-django-newest test-celery

.PHONY: demo test test-front-ends test-compatibility test-browser test-django test-mysql-quick test-packages test-release \
	test-celery-quick test-cgroup-v2 \
	$(RELEASE_TESTS) lint docs bench chaos chaos-mysql chaos-quick e2e e2e-installs e2e-scenarios demo-cluster server tools

demo: .venv/.runs server
	env -u QUEUETY_DATABASE_URL $(BIN)/python examples/demo.py

test test-front-ends: RUNNERS := 6
test: .venv/.develops server
	$(PYTEST) $(addprefix --ignore=tests/,$(FRONT_ENDS) packages servers browser compatibility cgroup_v2 contrib/django contrib/celery) -m 'not stress'

test-front-ends: .venv/.develops server
	$(PYTEST) $(addprefix tests/,$(FRONT_ENDS)) -m 'not stress'

test-release: $(RELEASE_TESTS)

test-compatibility: .venv/.develops server
	$(PYTEST) tests/compatibility

# Each runner has a server of its own, and MySQL takes many seconds to make one.
test-mysql-quick: RUNNERS := 2
test-mysql-quick: .venv/.develops $(MYSQL)/bin/mysqld
	$(PYTEST) --server=$(MYSQL)/bin/mysqld $(QUICK_SQL_TESTS)

test-mysql: .venv/.develops $(MYSQL)/bin/mysqld
	$(PYTEST) --server=$(MYSQL)/bin/mysqld $(SQL_TESTS)

test-servers: .venv/.develops server $(OTHER_SERVERS)
	$(PYTEST) tests/servers
	printf '%s\n' $(OTHER_SERVERS) | xargs -t -P 3 -I {} \
		$(BIN)/pytest -q -p no:cacheprovider --server={} tests/servers tests/jobs/test_claims.py

test-browser: .venv/.develops server
	@scripts/install-browser
	$(BIN)/pytest -q -n 2 --dist worksteal tests/browser

test-cgroup-v2: .venv/.develops server
	@scripts/install-user-mode-linux
	$(BIN)/python -m tests.cgroup_v2 $(CGROUP_TESTS)

# One at a time, since each of these tests fills two cores by itself.
test-stress: .venv/.develops server
	$(BIN)/pytest -q -m stress

test-packages: .venv/.develops server $(NEWEST_PYTHON)
	$(PYTEST) --wheel-python=$(NEWEST_PYTHON) tests/packages

test-lowest: .venv/lowest/.installed server
	.venv/lowest/bin/python -m pytest -q -n 3 --dist loadfile $(LOWEST_TESTS)

test-django: .venv/.develops server
	$(PYTEST) tests/contrib/django

test-django-newest: .venv/.develops .venv/django-6.0/.installed server
	$(BIN)/pytest -q -n 2 --django-python=.venv/django-6.0/bin/python $(DJANGO_TESTS)

test-celery: .venv/celery-5.5/.installed .venv/celery-5.6/.installed
test-celery-quick: ONE_IN := 8
# The suite's tests mostly wait. A worker in their own process serves those that listen for its signals.
test-celery test-celery-quick: .venv/.develops server $(CELERY_SUITE)/.fetched
	@scripts/install-redis
	for python in $(BIN)/python $(patsubst %/.installed,%/bin/python,$(filter %/.installed,$^)); do \
		$$python -m pytest -q -n 3 --dist worksteal tests/contrib/celery || exit; done
	cd $(CELERY_SUITE) && for options in '-n 6 --dist=worksteal' '-n 2 --listeners'; do \
		PYTHONPATH=$(CURDIR) $(CURDIR)/$(BIN)/python -m pytest -q -p celery.contrib.pytest -p tests.celery_suite.plugin \
		-p no:django -p no:cacheprovider --timeout=300 --one-in=$(or $(ONE_IN),1) $$options $(CELERY_TESTS) \
		t/integration/test_canvas.py t/integration/test_tasks.py || exit; done

lint: .venv/.develops $(ACTIONLINT)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	PATH=$(dir $(ACTIONLINT)):$$PATH actionlint
	e2e/run lint

docs: .venv/.documents
	$(BIN)/mkdocs build

# For example: make bench BENCH='drain million --quick'
bench: .venv/.benchmarks .venv/peers/.installed .venv/django-peer/.installed server $(BENCH_MYSQLD)
	@scripts/install-redis
	@$(BIN)/python -m benchmarks.targets $(BENCH_MYSQLD:%=--mysql=%) $(BENCH)

chaos: .venv/.develops server
	$(BIN)/python -m chaos

chaos-mysql: .venv/.develops $(MYSQL)/bin/mysqld
	$(BIN)/python -m chaos --server=$(MYSQL)/bin/mysqld

chaos-quick: .venv/.develops server
	$(BIN)/python -m chaos --jobs=10000 --rounds=1 --only=queue --only=bank --only=canvases --only=switch

e2e: .venv/.develops server
	e2e/run test

e2e-installs e2e-scenarios: e2e-%: .venv/.develops server
	e2e/run test-$*

demo-cluster: .venv/.develops server
	e2e/run demo

server:
	@scripts/install-server

# All that .ci/run needs from apt and micromamba, so that it can be fetched while pip works.
tools: server $(ACTIONLINT) $(NEWEST_PYTHON) $(MYSQL)/bin/mysqld
	@scripts/install-browser
	@scripts/install-redis
	@scripts/install-user-mode-linux
	e2e/run install

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[web]'
	@touch $@

.venv/.develops: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@ .venv/.runs

.venv/.documents: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[docs]'
	@touch $@

.venv/.benchmarks: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[benchmarks]'
	@touch $@ .venv/.runs

# An environment that holds a few packages of its own, and takes all else from .venv.
define overlay
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		>"$$(echo $(@D)/lib/*/site-packages)/rest.pth"
endef

.venv/celery-%/.installed: .venv/.develops
	$(overlay)
	$(@D)/bin/python -m pip install -q --no-compile 'celery==$*.*' 'kombu==$*.*'
	@touch $@

.venv/lowest/.installed: .venv/.develops scripts/lowest-versions
	$(overlay)
	$(BIN)/python scripts/lowest-versions >$(@D)/pins.txt
	$(@D)/bin/python -m pip install -q --no-compile -r $(@D)/pins.txt
	@touch $@

# .venv has Django 5.2, the backport of its Tasks API, and PyMySQL as the driver.
.venv/django-6.0/.installed: pyproject.toml | $(BIN)/pip $(NEWEST_PYTHON)
	@scripts/install-client-library
	$(NEWEST_PYTHON) -m venv --clear --without-pip $(@D)
	$(BIN)/pip --python=$(@D)/bin/python install -q --no-compile -e '.[web]' 'django==6.0.*' mysqlclient
	@touch $@

.venv/peers/.installed: benchmarks/apps/peers.txt | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	@touch $@

.venv/django-peer/.installed: benchmarks/apps/django_peer.txt pyproject.toml | $(BIN)/pip
	@scripts/install-client-library
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $< -e .
	@touch $@

$(TOOLS)/mysql-%/bin/mysqld:
	micromamba create -q -y -p $(TOOLS)/mysql-$* -c conda-forge 'mysql-server=$*'

$(TOOLS)/mariadb-%/usr/sbin/mariadbd:
	scripts/unpack-mariadb $* $(TOOLS)/mariadb-$*

$(TOOLS)/celery-suite-%/.fetched: | $(BIN)/pip
	scripts/fetch-celery-suite $(BIN)/python $* $(@D)

$(NEWEST_PYTHON):
	micromamba create -q -y -p $(TOOLS)/python-3.14 -c conda-forge 'python=3.14'

$(ACTIONLINT):
	micromamba create -q -y -p $(TOOLS)/actionlint -c conda-forge actionlint
