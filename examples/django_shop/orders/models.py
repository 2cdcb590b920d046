from django.db import models


class Order(models.Model):
    email = models.EmailField()
    confirmed = models.BooleanField(default=False)
    invoiced = models.BooleanField(default=False)


class Account(models.Model):
    email = models.EmailField(unique=True)
    points = models.IntegerField(default=0)
