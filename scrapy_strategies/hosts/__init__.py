"""When a host may be asked: its download slot, its speed, and whether it is serving."""
