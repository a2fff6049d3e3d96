"""Images, in memory or unread, and their patches and blocks."""
