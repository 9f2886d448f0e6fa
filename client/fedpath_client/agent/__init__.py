"""The long-lived process that answers the coordinator's tasks."""
