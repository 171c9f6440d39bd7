"""The drop-ins: each translates a peer's command line to our settings, and shows our records in its layout."""
