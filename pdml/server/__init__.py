"""A gallery over HTTP: `pdml serve`, which only reads, and `pdml review`, which writes."""
