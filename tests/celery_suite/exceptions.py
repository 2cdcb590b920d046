"""The tests that cannot pass here, each with its reason. One that passes after all fails the run."""

_KEYS = "it reads Redis's own keys"
_CHANNELS = "it reads the channels on which Redis's backend listens"

EXCEPTIONS = {
    "test_chord_on_error": _KEYS,
    "test_asyncresult_get_cancels_subscription": _CHANNELS,
    "test_asyncresult_forget_cancels_subscription": _CHANNELS,
    "test_revoked_by_headers_simple_canvas": "it takes a revocation back by clearing the worker's memory",
}

# It is expected to fail on Redis too: its duplicate has a property that only RabbitMQ can send.
FOR_RABBITMQ = "test_chord_header_id_duplicated_on_rabbitmq_msg_duplication"
