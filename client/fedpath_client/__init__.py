"""The hospital's side of a federation."""

import fedpath as fedpath  # first, so that telemetry is off before any library loads
