"""Who am I: launchers, rendezvous, supervision and inventory."""
