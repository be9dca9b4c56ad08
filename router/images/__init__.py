"""Images, from a client's URL to a checked file on a job. docs/images.md describes the rules."""
