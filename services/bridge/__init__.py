"""The bridge: trades proposals, rollouts and feedback with other nodes over the Hivemind DHT."""
