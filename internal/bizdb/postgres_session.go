package bizdb

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
)

// postgresSession tracks the sends of a PostgreSQL transaction.
//
// Each send writes its number into a transaction-local setting, which needs no WAL and is rolled back with a
// savepoint. Each send also remembers the number that it replaced. Following these numbers gives the sends that are
// still valid.
type postgresSession struct {
	tx    *Tx
	guard string
	sends []postgresSend

	// known is true if no statement has failed and last is the newest valid send. That saves a query before the
	// COMMIT.
	known bool
	last  int
	// savepoints is true once a statement has mentioned a savepoint.
	savepoints bool
}

type postgresSend struct {
	Send
	outbox   OutboxTable
	previous int
	armed    bool
}

// The setting backstop.send holds the newest send's number, a space, and the previous send's number.
const lastSend = `split_part(coalesce(nullif(current_setting('backstop.send', true), ''), '0'), ' ', 1)`

var (
	// plainWrite matches statements that cannot end a savepoint or the transaction, unless they have a semicolon.
	plainWrite    = regexp.MustCompile(`(?i)^\s*(insert|update|delete)\s`)
	savepointWord = regexp.MustCompile(`(?i)savepoint`)
)

func (postgres) newSession(tx *Tx) session { return &postgresSession{tx: tx, known: true} }

func (s *postgresSession) before(_ context.Context, query string, how call) (string, error) {
	plain := plainWrite.MatchString(query) && !strings.Contains(query, ";")
	s.known = s.known && plain && how == execCall
	s.savepoints = s.savepoints || !plain && savepointWord.MatchString(query)
	s.tx.shared = s.tx.shared || how >= prepareCall
	return query, nil
}

func (s *postgresSession) statementFailed() { s.known = false }

func (*postgresSession) explain(_ context.Context, err error) error { return err }

// add arms the send immediately, so that the broker can confirm while the transaction continues. If the send may be
// in a savepoint, it is armed only before the COMMIT, so that an undone send publishes no check.
func (s *postgresSession) add(ctx context.Context, outbox OutboxTable, send Send) error {
	if s.tx.joined {
		// The setting is left alone, because an enclosing RunTx may use it.
		return s.insert(ctx, outbox, send.Unwritten(), tracking{durableCommit, []any{new(string)}})
	}
	e := postgresSend{Send: send, outbox: outbox, armed: !s.savepoints && !s.tx.shared}
	// The number is part of the SQL text, so drivers do not have to prepare the statement. The subquery runs once,
	// however many rows the statement has.
	number := strconv.Itoa(len(s.sends) + 1)
	track := tracking{
		columns: `(SELECT split_part(set_config('backstop.send', '` + number + ` ' || ` + lastSend + `, true), ' ', 2)::integer),
			pg_current_xact_id()::text, ` + durableCommit,
		dest: []any{&e.previous, &s.guard, new(string)},
	}
	var err error
	// Insert the rows now, before later statements take their locks.
	if rows := send.Unwritten(); len(rows) > 0 {
		err = s.insert(ctx, outbox, rows, track)
	} else {
		err = queryRow(ctx, s.tx.driver, track.dest, `SELECT `+track.columns)
	}
	s.known = err == nil
	if outage.SQLState(err) == undefinedFunction {
		return fmt.Errorf("a send in a transaction needs PostgreSQL 13 or later: %w", err)
	} else if err != nil {
		return err
	}
	s.sends = append(s.sends, e)
	s.last = len(s.sends)
	if e.armed {
		send.Arm(s.guard)
	}
	return nil
}

// tracking holds extra SQL columns that record a send in its transaction and return the transaction ID. A send adds
// them to the statement that it runs anyway, which saves a round trip.
type tracking struct {
	columns string
	dest    []any
}

func (s *postgresSession) prepare(ctx context.Context) (committed func(), err error) {
	// Unless the newest valid send is known, ask the server, even if there was no send: pgdriver reports the COMMIT
	// of a failed transaction as a success, and this query detects the failure.
	if !s.known || s.tx.shared || ctx.Err() != nil {
		if err := queryRow(ctx, s.tx.driver, []any{&s.last}, `SELECT `+lastSend+`::integer`); err != nil {
			return nil, err
		}
	}
	var valid []postgresSend
	for last, limit := s.last, len(s.sends); last > 0 && last <= limit; last = s.sends[last-1].previous {
		valid, limit = append(valid, s.sends[last-1]), last-1
	}
	slices.Reverse(valid)
	for _, e := range valid {
		if !e.armed {
			e.Arm(s.guard)
		}
	}
	for _, e := range valid {
		e.Await(ctx)
		if err := s.insert(ctx, e.outbox, e.Unwritten(), tracking{}); err != nil {
			return nil, err
		}
	}
	return func() {
		for _, e := range valid {
			e.Committed(false)
		}
	}, nil
}
