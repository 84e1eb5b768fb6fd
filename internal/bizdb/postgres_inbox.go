package bizdb

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
	"github.com/backstopmq/backstop/internal/wire"
)

// The statement that adds an inbox row has these parts, with a condition between the first and the last. It returns a
// row only if it has added one. The WHEN is always true, and changes the transaction's settings even for a duplicate.
const (
	recordMessage = `
		INSERT INTO backstop_inbox (topic, group_name, key, generation, handled_at)
		SELECT $1::text, $2::text, $3::text, $4::integer, greatest(now(), $5::timestamptz)
		WHERE CASE WHEN set_config('idle_in_transaction_session_timeout', least($6::bigint,
				extract(epoch FROM nullif(current_setting('idle_in_transaction_session_timeout'), '0')::interval) * 1000
			)::bigint::text, true) || ` + durableCommit + ` IS NOT NULL THEN `
	// The key is a subquery so that the planner cannot choose the partial index and read all of it.
	notInSnapshot = `NOT EXISTS (
		SELECT FROM backstop_inbox WHERE (topic, group_name, key, generation) = ($1, $2, (SELECT $3::text), $4))`
	returningTooOld = ` END
		ON CONFLICT DO NOTHING RETURNING true, coalesce((
			SELECT handled_at >= $5::timestamptz FROM backstop_inbox
			WHERE (topic, group_name, key, generation) = ($1, $2, '', 0)), false)`
)

func (s *postgresSession) record(ctx context.Context, in *GroupInbox, m wire.Message) (fresh, tooOld bool, err error) {
	// ON CONFLICT misses a row that a purge deletes during this statement, and the statement's snapshot misses that
	// purge's marker row. The snapshot still contains the deleted row, so also look for it there. Do that only for
	// old messages, because it is slower, and under SERIALIZABLE the read makes handlers conflict.
	query := recordMessage + `true` + returningTooOld
	if !m.SentAt.IsZero() && time.Since(m.SentAt) > in.Retention/2 {
		query = recordMessage + notInSnapshot + returningTooOld
	}
	err = queryRow(ctx, s.tx.driver, []any{&fresh, &tooOld}, query, in.Topic, in.Group, m.Key, m.Generation,
		sql.NullTime{Time: m.SentAt, Valid: !m.SentAt.IsZero()}, in.IdleTimeout.Milliseconds())
	s.known = s.known && err == nil
	return fresh, tooOld, err
}

func (postgres) inboxRows(ctx context.Context, q Querier, group string, ids []wire.MessageID) ([]InboxRow, error) {
	queries, args := make([]string, len(ids)), []any{group}
	for i, id := range ids {
		args = append(args, id.Topic, id.Key)
		// The key is a subquery for the same reason as in notInSnapshot.
		queries[i] = fmt.Sprintf(`SELECT %d, generation FROM backstop_inbox
			WHERE (topic, group_name, key) = ($%d, $1, (SELECT $%d::text))`, i, len(args)-1, len(args))
	}
	return queryInboxRows(ctx, q, ids, queries, args...)
}

func (postgres) checkInbox(ctx context.Context, tx *Tx) error {
	return withPostgresRemedy(ctx, tx, func() error {
		return tx.exec(ctx, `INSERT INTO backstop_inbox SELECT * FROM backstop_inbox WHERE false`)
	})
}

func (postgres) purgeInbox(ctx context.Context, tx *Tx, in *GroupInbox) (more bool, err error) {
	var purged int
	err = withPostgresRemedy(ctx, tx, func() error {
		return queryRow(ctx, tx.driver, []any{&purged}, purgeInbox, in.Topic, in.Group, in.Retention.Microseconds(), purgeBatch)
	})
	return purged == purgeBatch, err
}

const purgeInbox = `
	WITH gone AS (
		DELETE FROM backstop_inbox WHERE ctid = ANY(ARRAY(
			SELECT ctid FROM backstop_inbox
			WHERE topic = $1 AND group_name = $2 AND key <> '' AND handled_at < now() - $3::bigint * interval '1 microsecond'
			ORDER BY handled_at LIMIT $4 FOR UPDATE SKIP LOCKED))
		RETURNING handled_at
	), marked AS (
		INSERT INTO backstop_inbox AS i (topic, group_name, key, generation, handled_at)
		SELECT $1, $2, '', 0, max(handled_at) FROM gone HAVING count(*) > 0
		ON CONFLICT (topic, group_name, key, generation) DO UPDATE SET handled_at = greatest(i.handled_at, EXCLUDED.handled_at))
	SELECT count(*) FROM gone`

// withPostgresRemedy runs statements on the inbox, and adds the remedy to errors that an operator must fix.
func withPostgresRemedy(ctx context.Context, tx *Tx, statements func() error) error {
	var role string
	if err := queryRow(ctx, tx.driver, []any{&role}, `SELECT quote_ident(current_user)`); err != nil {
		return err
	}
	err := statements()
	switch state := outage.SQLState(err); {
	case state == insufficientPrivilege:
		return fmt.Errorf("%w; as the table's owner, run: GRANT SELECT, INSERT, UPDATE, DELETE ON backstop_inbox TO %s", err, role)
	case state == undefinedTable:
		return fmt.Errorf(`%w; call consumer.Migrate or apply the SQL that "backstop schema" prints, `+
			`and check that role %s has the table's schema in its search_path and has USAGE on it`, err, role)
	case outage.ReadOnly(err):
		return fmt.Errorf("%w; %s", err, outage.ReadOnlyRemedy)
	}
	return err
}
