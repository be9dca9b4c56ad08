"""What the router tells of its requests: metrics, spans, log lines and captures."""
