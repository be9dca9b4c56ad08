"""SGLang, whose prefill and decode run at once and meet in a bootstrap room."""
