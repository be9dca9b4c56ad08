"""From rendered text to token ids, with users' text kept from spelling a control token."""
