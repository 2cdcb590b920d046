from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("orders", "0001_initial"),)
    operations = (
        migrations.CreateModel(
            name="Account",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, verbose_name="ID")),
                ("email", models.EmailField(max_length=254, unique=True)),
                ("points", models.IntegerField(default=0)),
            ],
        ),
    )
