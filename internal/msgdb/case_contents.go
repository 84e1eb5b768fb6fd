package msgdb

import (
	"bytes"
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/wire"
)

// content is a case's user headers and its copy of the message. Body is nil if the case has no copy.
type content struct {
	bun.BaseModel `bun:"table:?schema.case_contents,alias:m"`

	CaseID      int64   `bun:",pk"`
	Headers     headers `bun:",type:jsonb,nullzero"`
	ContentType string
	Original    *original `bun:",type:bytea"`
	Body        []byte
	Ordering    *order `bun:",type:jsonb"`
}

// newContent returns the content that a change adds to a case, or nil. Only a dead letter replaces an existing
// copy, because the dead letter has the bytes that failed.
func newContent(change Change, before, after cases.Case) *content {
	c := &content{Headers: change.Content.Headers}
	// A key that is sent again after its sender has forgotten it has a later position. It must keep its first one, or
	// it could wait for its own successors.
	if o := change.Content.Order; o != nil && o.Position == after.Position {
		c.Ordering = (*order)(o)
	}
	switch {
	case before.HasCopy && change.Event.Kind != cases.DeadLetter:
		if c.Ordering == nil {
			return nil
		}
		c.Headers = nil
	case change.Event.HasCopy:
		c.ContentType, c.Original, c.Body = change.Content.ContentType, (*original)(change.Content.Original), change.Content.Body
		if c.Body == nil {
			c.Body = []byte{}
		}
	case len(c.Headers) == 0:
		return nil
	}
	return c
}

// over returns c as it would be stored after earlier, which may be nil.
func (c *content) over(earlier *content) *content {
	if earlier == nil {
		return c
	}
	c.Ordering = cmp.Or(c.Ordering, earlier.Ordering)
	if c.Body == nil && earlier.Body != nil {
		earlier.Ordering = c.Ordering
		return earlier
	}
	return c
}

func writeContents(ctx context.Context, tx bun.Tx, contents map[Identity]*content) error {
	if len(contents) == 0 {
		return nil
	}
	rows := slices.Collect(maps.Values(contents))
	_, err := tx.NewInsert().Model(&rows).On("CONFLICT (case_id) DO UPDATE").
		Set(`headers = coalesce(EXCLUDED.headers, m.headers), ordering = coalesce(EXCLUDED.ordering, m.ordering)`).
		Set(`body = coalesce(EXCLUDED.body, m.body)`).
		Set(`content_type = CASE WHEN EXCLUDED.body IS NULL THEN m.content_type ELSE EXCLUDED.content_type END`).
		Set(`original = CASE WHEN EXCLUDED.body IS NULL THEN m.original ELSE EXCLUDED.original END`).
		Returning("NULL").Exec(ctx)
	return err
}

// Contents returns the headers and copies of the cases, by case id.
func (db *DB) Contents(ctx context.Context, caseIDs ...int64) (map[int64]wire.Content, error) {
	var rows []content
	err := db.Query(ctx, "read copies", &rows,
		`SELECT * FROM ?schema.case_contents WHERE case_id = ANY(?::bigint[])`, pgdialect.Array(caseIDs))
	contents := make(map[int64]wire.Content, len(rows))
	for _, row := range rows {
		contents[row.CaseID] = wire.Content{
			Headers: row.Headers, ContentType: row.ContentType, Original: (*amqp.Publishing)(row.Original), Body: row.Body,
			Order: (*wire.Order)(row.Ordering),
		}
	}
	return contents, err
}

// headers are a message's user headers in a jsonb column.
type headers map[string]string

// Value encodes the JSON itself, because bun's encoder turns a backslash before "u0000" into an escaped NUL, which
// PostgreSQL rejects.
func (h headers) Value() (driver.Value, error) {
	text, err := json.Marshal(map[string]string(h))
	return string(text), err
}

// order is a message's order in a jsonb column. It encodes itself for the same reason as [headers].
type order wire.Order

func (o *order) Value() (driver.Value, error) { return wire.Order(*o).Encode(), nil }

// original stores [wire.Content.Original] as a gob. Unlike JSON, gob keeps header types and binary ids.
type original amqp.Publishing

func init() {
	gob.Register(amqp.Table{})
	gob.Register(amqp.Decimal{})
	gob.Register([]any{})
	gob.Register(time.Time{})
}

func (o *original) Value() (driver.Value, error) {
	stored := *o
	stored.Timestamp, stored.Headers = o.Timestamp.UTC(), tableInUTC(o.Headers)
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(stored)
	return encoded.Bytes(), err
}

// tableInUTC returns a copy of table with all times in UTC. The client library reads times in the local zone, and
// gob refuses some offsets, such as London's before 1847.
func tableInUTC(table amqp.Table) amqp.Table {
	converted := maps.Clone(table)
	for name, value := range table {
		converted[name] = valueInUTC(value)
	}
	return converted
}

func valueInUTC(value any) any {
	switch v := value.(type) {
	case time.Time:
		return v.UTC()
	case amqp.Table:
		return tableInUTC(v)
	case []any:
		converted := make([]any, len(v))
		for i, item := range v {
			converted[i] = valueInUTC(item)
		}
		return converted
	}
	return value
}

func (o *original) Scan(src any) error {
	encoded, _ := src.([]byte)
	if err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(o); err != nil {
		return fmt.Errorf("read a copy's properties: %w", err)
	}
	return nil
}
