"""A frozen backbone on OpenVINO: the fast way to features on a CPU."""
