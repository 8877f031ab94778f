"""The connection to the Hivemind DHT, which carries bytes and knows nothing of tasks."""
