"""All that exists only for the tables of PHP Queuety."""
