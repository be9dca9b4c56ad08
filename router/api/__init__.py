"""Each API as a translation to one `Request` and from one event stream."""
