"""The same jobs in other tools, each run in an environment of its own.

Reading, transforms, loops and transport are the peer's. So that the job is the same, the network,
the outlines, the choice of samples and the step from a heatmap to detections are fedpath's.
"""

import fedpath  # noqa: F401 (switches the libraries' telemetry off)
