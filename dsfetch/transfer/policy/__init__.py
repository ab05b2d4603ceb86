"""Every decision of a download, with no socket, thread, disk or clock. See `policy.Policy`."""
