// Package outage distinguishes an unavailable server from a bad request, without importing any driver. An outage
// must not count as a try or an attempt.
package outage

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"net/url"
	"reflect"
	"strings"
	"time"
)

// SQLState returns the code of a PostgreSQL error from pgx, lib/pq or pgdriver, or "".
func SQLState(err error) string {
	var pgx interface{ SQLState() string }
	if errors.As(err, &pgx) {
		return pgx.SQLState()
	}
	var pgdriver interface{ Field(byte) string }
	if errors.As(err, &pgdriver) {
		return pgdriver.Field('C')
	}
	return ""
}

// routine returns the name of the function in PostgreSQL's source that raised err, or "". Unlike the message, it
// does not depend on the server's language.
func routine(err error) string {
	var pgx interface{ SQLState() string }
	if errors.As(err, &pgx) {
		// pgx and lib/pq have it only as a field.
		if fields := reflect.Indirect(reflect.ValueOf(pgx)); fields.Kind() == reflect.Struct {
			if name := fields.FieldByName("Routine"); name.Kind() == reflect.String {
				return name.String()
			}
		}
	}
	var pgdriver interface{ Field(byte) string }
	if errors.As(err, &pgdriver) {
		return pgdriver.Field('R')
	}
	return ""
}

// wraparound reports whether the server has run out of transaction ids or multixact ids, and waits for a vacuum.
// It uses the same code for a value that is too large for an index.
func wraparound(err error) bool {
	name := routine(err)
	return SQLState(err) == "54000" && (name == "GetNewTransactionId" || name == "GetNewMultiXactId")
}

// RefusesWrites reports whether the server answers but cannot write, whatever the data: it is read-only, its disk
// is full, or it has stopped to prevent a wraparound. A ping does not show any of these.
func RefusesWrites(err error) bool {
	const diskFull = "53100"
	return ReadOnly(err) || SQLState(err) == diskFull || wraparound(err) || mysqlFull(err)
}

// ReadOnly reports whether a write failed because the server is a standby, or a primary that was demoted.
func ReadOnly(err error) bool {
	return SQLState(err) == "25006" || errors.Is(err, ErrReadOnly) || mysqlReadOnly(err)
}

// ErrReadOnly is for code that finds such a server by its settings, before any write fails.
var ErrReadOnly = errors.New("the server is a replica or read-only")

// ReadOnlyRemedy tells an operator what to do about an error for which [ReadOnly] is true.
const ReadOnlyRemedy = "connect to the primary, and check that default_transaction_read_only is off"

// DropIdle closes the idle connections of db. Call it when a connection has reached a read-only server. After a
// failover the other connections reach the same server, and the pool keeps them as long as they respond.
func DropIdle(ctx context.Context, db *sql.DB) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second) // other callers may take the connections first
	defer cancel()
	for range db.Stats().Idle {
		conn, err := db.Conn(ctx)
		if err != nil {
			return
		}
		Drop(conn)
	}
}

// Drop closes conn instead of returning it to its pool.
func Drop(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }

// BadData reports whether the server refused a value, so that a retry would fail too.
func BadData(err error) bool {
	state := SQLState(err)
	return strings.HasPrefix(state, "22") || strings.HasPrefix(state, "54") && !wraparound(err)
}

// Is reports whether an error of Backstop's own database calls says that the server is unavailable, full, read-only
// or too slow, rather than that the request was bad. For an error from users' code, use [Certain] and [EOF].
func Is(err error) bool { return Certain(err) || EOF(err) }

// EOF reports whether err is an end of input. That is how drivers report a connection that was cut, but also how a
// decoder reports truncated data.
func EOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

// Certain reports whether err can only mean that a server is unavailable, full, read-only or too slow.
func Certain(err error) bool {
	switch state := SQLState(err); state {
	case "":
		return errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone) || timeout(err) || network(err) ||
			RefusesWrites(err) || mysqlUnavailable(err)
	case "57014", "55P03", "58030": // statement_timeout, lock_timeout, and an I/O error
		return true
	case "08P01": // PgBouncer's code for all of its errors, and PostgreSQL's for a malformed request
		return routine(err) == ""
	default: // the classes are connection exceptions, insufficient resources, and shutdowns
		return RefusesWrites(err) ||
			strings.HasPrefix(state, "08") || strings.HasPrefix(state, "53") || strings.HasPrefix(state, "57P")
	}
}

func timeout(err error) bool {
	var timed interface{ Timeout() bool }
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, &timed) && timed.Timeout()
}

// network does not ask for a [net.Error], because every syscall.Errno is one, even that of a missing file.
func network(err error) bool {
	if request, ok := errors.AsType[*url.Error](err); ok {
		// A URL that cannot be requested at all is bad data.
		u, err := url.Parse(request.URL)
		return request.Op != "parse" && err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
	}
	_, socket := errors.AsType[*net.OpError](err)
	_, lookup := errors.AsType[*net.DNSError](err)
	return socket || lookup
}
