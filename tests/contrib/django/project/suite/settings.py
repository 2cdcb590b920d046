from settings import *  # noqa: F403
from settings import INSTALLED_APPS

INSTALLED_APPS += ["django.contrib.auth", "django.contrib.contenttypes"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
MIGRATION_MODULES = {"auth": None, "contenttypes": None}
ROOT_URLCONF = "suite.urls"
