"""What both sides of a federation share, and all that a pulled model needs to predict."""

from fedpath.offline import stop_calls_to_the_outside

stop_calls_to_the_outside()
