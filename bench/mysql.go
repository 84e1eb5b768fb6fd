package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/backstopmq/backstop/internal/broker"
)

// openMySQL is openBusiness for MySQL. With interpolateParams, each statement of a baseline takes one round trip and
// not three.
func (r *rig) openMySQL() error {
	cfg, err := mysql.ParseDSN(r.MySQLDSN)
	if err != nil {
		return err
	}
	server, err := sql.Open("mysql", r.MySQLDSN)
	if err != nil {
		return err
	}
	r.onClose(func() error {
		_, err := server.Exec(`DROP DATABASE IF EXISTS ` + r.ID)
		return errors.Join(err, server.Close())
	})
	if _, err := server.ExecContext(r.ctx, `CREATE DATABASE `+r.ID); err != nil {
		return err
	}
	cfg.DBName, cfg.InterpolateParams = r.ID, true
	if r.db, err = sql.Open("mysql", cfg.FormatDSN()); err != nil {
		return err
	}
	r.onClose(r.db.Close)
	_, err = r.db.ExecContext(r.ctx, `CREATE TABLE orders (id bigint PRIMARY KEY, customer varchar(50) NOT NULL,
		cents integer NOT NULL, paid_at datetime(6) NOT NULL DEFAULT now(6))`)
	return err
}

var sequenceNumber = regexp.MustCompile(`Log sequence number\s+(\d+)`)

// redoPosition returns how many bytes InnoDB has added to its redo log.
func (r *rig) redoPosition() (float64, error) {
	var status string
	if err := r.db.QueryRowContext(r.ctx, `SHOW ENGINE INNODB STATUS`).Scan(new(string), new(string), &status); err != nil {
		return 0, err
	}
	match := sequenceNumber.FindStringSubmatch(status)
	if match == nil {
		return 0, errors.New("InnoDB's status has no log sequence number")
	}
	return strconv.ParseFloat(match[1], 64)
}

// relayMySQL is relay for MySQL, which has no DELETE with RETURNING. It reads at READ COMMITTED, because gap locks
// would block the senders.
func (r *rig) relayMySQL(ctx context.Context) (int, error) {
	tx, err := r.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return 0, err
	}
	defer tx.Rollback()
	rows, err := tx.QueryContext(ctx, `SELECT id, message_key, body FROM outbox ORDER BY id LIMIT ? FOR UPDATE SKIP LOCKED`, relayBatch)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	var (
		ids  []string
		outs []broker.Outgoing
	)
	for rows.Next() {
		var (
			id, key string
			body    []byte
		)
		if err := rows.Scan(&id, &key, &body); err != nil {
			return 0, err
		}
		ids, outs = append(ids, id), append(outs, r.bare(key, body))
	}
	if err := cmp.Or(rows.Err(), cmp.Or(r.publishBare(ctx, outs...)...)); err != nil || len(ids) == 0 {
		return 0, err
	}
	_, err = tx.ExecContext(ctx, `DELETE o FROM outbox o FORCE INDEX (PRIMARY) WHERE id IN (`+strings.Join(ids, ",")+`)`)
	if err != nil {
		return 0, err
	}
	return len(outs), tx.Commit()
}
