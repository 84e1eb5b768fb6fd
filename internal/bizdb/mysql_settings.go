package bizdb

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle/outage"
)

// mysqlSettings holds the session's settings from before Backstop changed any.
type mysqlSettings struct {
	readOnly, engineReadOnly, autocommit, safeUpdates string
	waitTimeout, idStep                               int64
}

// isOff reads a switch, which some versions show as a number and others as a word.
func isOff(value string) bool { return value == "0" || value == "OFF" }

// requirePrimary checks read_only itself, because the server lets a privileged user write to a replica.
func (s *mysqlSession) requirePrimary(ctx context.Context) error {
	if err := s.loadSettings(ctx); err != nil {
		return err
	}
	if !isOff(s.settings.readOnly) || !isOff(s.settings.engineReadOnly) {
		return fmt.Errorf("%w; point DB and the loaders at the primary", outage.ErrReadOnly)
	}
	return nil
}

func (s *mysqlSession) loadSettings(ctx context.Context) error {
	if s.settings != nil {
		return nil
	}
	return s.selectWithSettings(ctx, "0", new(int))
}

// selectWithSettings scans a column into dest, and loads the settings in the same round trip.
func (s *mysqlSession) selectWithSettings(ctx context.Context, column string, dest any) error {
	var v mysqlSettings
	err := queryRow(ctx, s.tx.driver,
		[]any{dest, &v.readOnly, &v.engineReadOnly, &v.autocommit, &v.safeUpdates, &v.waitTimeout, &v.idStep},
		`SELECT `+column+`, @@read_only, @@innodb_read_only, @@autocommit, @@sql_safe_updates, @@wait_timeout,
			@@auto_increment_increment`)
	if err == nil && s.settings == nil {
		s.settings = &v
	}
	return err
}

// limitIdleTime makes the server close the connection if the transaction runs no statement for d.
func (s *mysqlSession) limitIdleTime(ctx context.Context, d time.Duration) error {
	if err := s.requirePrimary(ctx); err != nil {
		return err
	}
	seconds := int64(math.Ceil(d.Seconds()))
	if seconds >= s.settings.waitTimeout {
		return nil
	}
	s.tx.undo = append(s.tx.undo, fmt.Sprintf(`SET wait_timeout = %d`, s.settings.waitTimeout))
	return s.tx.exec(ctx, fmt.Sprintf(`SET wait_timeout = %d`, seconds))
}

// turnOff turns a switch off until the connection is released.
func (s *mysqlSession) turnOff(ctx context.Context, name, value string) error {
	if isOff(value) {
		return nil
	}
	s.tx.undo = append(s.tx.undo, `SET `+name+` = 1`)
	return s.tx.exec(ctx, `SET `+name+` = 0`)
}

func (mysql) startHousekeeping(ctx context.Context, tx *Tx, writes bool) error {
	if !writes {
		return nil
	}
	s := &mysqlSession{tx: tx}
	if err := s.limitIdleTime(ctx, housekeepIdle); err != nil {
		return err
	}
	return s.turnOff(ctx, "sql_safe_updates", s.settings.safeUpdates) // it refuses the statement of deleteByKey
}
