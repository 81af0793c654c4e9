"""Keeps a VM's memory snapshot on the CPU class that it was taken on."""
