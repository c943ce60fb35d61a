"""What the results and the studies pages report, on four small sets of photographs."""
