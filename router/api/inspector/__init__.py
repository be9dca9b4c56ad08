"""The inspector page and the routes behind it. See docs/lost-calls.md."""
