"""The HandOff record and both ends of the link between a router and a shim."""
