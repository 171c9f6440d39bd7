"""Devices and the communication libraries, behind one interface."""
