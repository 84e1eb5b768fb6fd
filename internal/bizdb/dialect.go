// Package bizdb holds the SQL that the libraries run in a user's own database, the business database: transactions,
// the outbox and the inbox. The files named postgres* and mysql* hold what differs between the two dialects.
package bizdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"weak"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
	"github.com/backstopmq/backstop/internal/wire"
)

// dialect is the SQL of one kind of server. A method that takes a Tx runs in one of Backstop's own transactions.
type dialect interface {
	newSession(tx *Tx) session
	// startHousekeeping begins the work of [Housekeep] or, if writes is false, of [inspect].
	startHousekeeping(ctx context.Context, tx *Tx, writes bool) error

	tableExists(ctx context.Context, tx *Tx, t Table) (bool, error)
	createTable(ctx context.Context, db *sql.DB, t Table) error
	// checkServer returns an [unusableError] if a setting would break the table.
	checkServer(ctx context.Context, tx *Tx, t Table, log *slog.Logger) error
	guardStatus(ctx context.Context, db *sql.DB, guards []string) (map[string]string, error)

	claim(ctx context.Context, tx *Tx, state string, overdue, lease time.Duration, except []string) ([]Outgoing, error)
	readPending(ctx context.Context, tx *Tx, ids []int64) ([]Outgoing, error)
	markPublished(ctx context.Context, tx *Tx, ids []int64) error
	markRefused(ctx context.Context, tx *Tx, t OutboxTable, r Refusal) (failed []int64, err error)
	purgeOutbox(ctx context.Context, tx *Tx, retention time.Duration) (more bool, err error)
	count(ctx context.Context, tx *Tx, c *OutboxCount) error
	list(ctx context.Context, tx *Tx, f OutboxFilter, after int64) ([]OutboxRow, error)
	requeue(ctx context.Context, tx *Tx, f OutboxFilter, after int64) (ids []int64, err error)

	sqlSendDialect
	ordering
	inboxRows(ctx context.Context, q Querier, group string, ids []wire.MessageID) ([]InboxRow, error)
	checkInbox(ctx context.Context, tx *Tx) error
	purgeInbox(ctx context.Context, tx *Tx, in *GroupInbox) (more bool, err error)
}

// unusableError says why Backstop cannot use a server. Retrying does not help.
type unusableError struct{ error }

func unusable(format string, args ...any) error { return unusableError{fmt.Errorf(format, args...)} }

func isUnusable(err error) bool {
	_, ok := errors.AsType[unusableError](err)
	return ok
}

const supported = "Backstop's transactions need PostgreSQL 13, MySQL 8.0, MariaDB 10.6 or later; " +
	"with another database, leave DB out of the Config, and use Send and Handle"

// dialects maps a weak pointer to a [sql.DB] to its dialect, so that each pool is asked once.
var dialects sync.Map

func knownDialect(db *sql.DB) dialect {
	known, _ := dialects.Load(weak.Make(db))
	d, _ := known.(dialect)
	return d
}

// dialectOf returns the dialect of db, to which conn belongs.
func dialectOf(ctx context.Context, db *sql.DB, conn *sql.Conn) (dialect, error) {
	if d := knownDialect(db); d != nil {
		return d, nil
	}
	d, err := detect(ctx, sqlQuerier{conn})
	if number, _ := outage.MySQL(err); err != nil {
		// Every server that speaks the protocol of PostgreSQL or MySQL has version().
		if number == 0 && outage.SQLState(err) == "" && !isUnusable(err) && conn.PingContext(ctx) == nil {
			err = unusable("the database of driver %T is not supported (%v): %s", db.Driver(), err, supported)
		}
		return nil, err
	}
	key := weak.Make(db)
	if _, loaded := dialects.LoadOrStore(key, d); !loaded {
		runtime.AddCleanup(db, func(key weak.Pointer[sql.DB]) { dialects.Delete(key) }, key)
	}
	return d, nil
}

func detect(ctx context.Context, q Querier) (dialect, error) {
	var version string
	if err := queryRow(ctx, q, []any{&version}, `SELECT version()`); err != nil {
		return nil, err
	}
	return dialectOfVersion(version)
}

var (
	mysqlVersion = regexp.MustCompile(`^(\d+)\.(\d+)\.\d+($|[^.\d])`)
	// imitation matches servers that report a MySQL version, but whose locks and transactions are not InnoDB's.
	imitation = regexp.MustCompile(`(?i)tidb|oceanbase|vitess|planetscale|singlestore|memsql|dolt|doris|starrocks|tddl`)
)

func dialectOfVersion(version string) (dialect, error) {
	if strings.Contains(version, "PostgreSQL") || strings.Contains(version, "EnterpriseDB") {
		return postgres{}, nil
	}
	if match := mysqlVersion.FindStringSubmatch(version); match != nil && !imitation.MatchString(version) {
		major, _ := strconv.Atoi(match[1]) // only digits
		minor, _ := strconv.Atoi(match[2])
		oldest := []int{8, 0}
		if strings.Contains(version, "MariaDB") {
			oldest = []int{10, 6}
		}
		if slices.Compare([]int{major, minor}, oldest) >= 0 {
			return mysql{}, nil
		}
	}
	return nil, unusable("the database reports version %.100q, which is not supported: %s", version, supported)
}
