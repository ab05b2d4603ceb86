"""From a URL to bytes: HTTP, folders and object stores."""
