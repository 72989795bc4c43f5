"""The detectors. Each is a plain function of a run, and reads only sizes, digests and structure."""
