package ops

// OutboxState is the status of an outbox that "backstop serve" publishes.
type OutboxState struct {
	Name string `json:"name"`
	// Pending and Failed are nil if the database cannot be read.
	Pending *OutboxRows `json:"pending,omitempty"`
	Failed  *OutboxRows `json:"failed,omitempty"`
	// Failures has the oldest few failed rows.
	Failures []OutboxFailure `json:"failures,omitempty"`
	// NeedsUpgrade is set for a table that only the library can write to.
	NeedsUpgrade bool `json:"needs_upgrade,omitempty"`
	// Error says why rows are not being published.
	Error string `json:"error,omitempty"`
}

// OutboxRows counts the rows in one state, up to 100,000. AgeSeconds is the time since the oldest was sent.
type OutboxRows struct {
	Rows       int     `json:"rows"`
	AgeSeconds float64 `json:"age_seconds"`
}

// OutboxFailure is a failed outbox row.
type OutboxFailure struct {
	ID    int64  `json:"id"`
	Topic string `json:"topic"`
	Key   string `json:"key"`
	Cause string `json:"cause"`
}
