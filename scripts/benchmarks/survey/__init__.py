"""Every API and command, through three clients, small and large, on corelog and on Kafka."""
