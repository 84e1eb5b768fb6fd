package bizdb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// mysqlSession tracks a MySQL transaction and its sends.
//
// MySQL can end a transaction without the client noticing: a deadlock rolls it back, and some statements commit it.
// While Backstop sees the text and the error of every statement, it knows that neither has happened. Before the first
// statement that it cannot follow, it starts to watch: it turns autocommit off, so that later statements cannot commit
// by themselves, and sets a savepoint, which must still exist at the COMMIT.
//
// If the caller began the transaction, Backstop cannot restore the connection afterwards. It then takes no lock and
// changes no setting. Every send is stored, and is published only when its row can be read back.
type mysqlSession struct {
	tx       *Tx
	settings *mysqlSettings // nil until they are read
	guard    string
	sends    []mysqlSend

	watching bool
	// savepoints is true once a statement may have set a savepoint.
	savepoints bool
}

type mysqlSend struct {
	Send
	outbox OutboxTable
	// savepoint is set right after a send that one of the user's savepoints could undo. If it is gone before the
	// COMMIT, so is the send.
	savepoint string
}

const wholeTransaction = "SAVEPOINT backstop_transaction"

var errEndedEarly = errors.New("the server ended the transaction early, " +
	"because of a deadlock or of a statement that commits or rolls back")

func (mysql) newSession(tx *Tx) session { return &mysqlSession{tx: tx} }

func (s *mysqlSession) before(ctx context.Context, query string, how call) (string, error) {
	if s.tx.conn == nil {
		return query, nil
	}
	kind := kindOf(query)
	switch {
	case kind == plainStatement && how <= queryCall:
		return query, nil
	case kind == commitStatement:
		err := fmt.Errorf("MySQL would commit the transaction at %.40q; run that statement outside the transaction", query)
		s.tx.fail(err)
		return "", err
	case kind == releaseStatement && len(s.sends) > 0:
		// This would also release the savepoints of later sends. Keeping a savepoint until the COMMIT does no harm.
		return "DO 0", nil
	}
	s.savepoints = s.savepoints || kind != plainStatement
	return query, s.watch(ctx)
}

func (*mysqlSession) statementFailed() {}

func (s *mysqlSession) watch(ctx context.Context) error {
	if s.watching {
		return nil
	}
	if err := s.loadSettings(ctx); err != nil {
		return err
	}
	if err := s.turnOff(ctx, "autocommit", s.settings.autocommit); err != nil {
		return err
	}
	err := s.tx.exec(ctx, wholeTransaction)
	s.watching = err == nil
	return err
}

func (s *mysqlSession) add(ctx context.Context, outbox OutboxTable, send Send) error {
	if send.Guarded() && (s.tx.conn == nil || !outbox.Locks.wait(ctx)) {
		send.Store()
	}
	e := mysqlSend{Send: send, outbox: outbox}
	if err := s.write(ctx, &e); err != nil {
		s.tx.fail(err) // some of the rows may be written
		return err
	}
	s.sends = append(s.sends, e)
	return nil
}

func (s *mysqlSession) write(ctx context.Context, e *mysqlSend) (err error) {
	if s.tx.conn == nil {
		// Outside a transaction, the row would commit by itself.
		if err := s.requireOpen(ctx); err != nil {
			return err
		}
	}
	if e.Guarded() && s.guard == "" {
		if s.guard, err = s.lock(ctx); err != nil {
			return err
		}
	}
	if err := s.requirePrimary(ctx); err != nil {
		return err
	}
	e.Arm(s.guard)
	if !s.savepoints {
		return s.insert(ctx, e.outbox, e.Unwritten())
	}
	// If the send needs a row after all, that row must be inside the user's savepoint. So wait for the broker now.
	e.Await(ctx)
	if err := s.insert(ctx, e.outbox, e.Unwritten()); err != nil {
		return err
	}
	e.savepoint = "SAVEPOINT backstop_send_" + strconv.Itoa(len(s.sends))
	return s.tx.exec(ctx, e.savepoint)
}

// requireOpen fails if autocommit is on and there is no transaction.
func (s *mysqlSession) requireOpen(ctx context.Context) error {
	if err := s.tx.exec(ctx, "SAVEPOINT backstop_open"); err != nil {
		return err
	}
	return s.release(ctx, "SAVEPOINT backstop_open")
}

// release releases a savepoint and those after it, and returns errEndedEarly if it does not exist.
func (s *mysqlSession) release(ctx context.Context, savepoint string) error {
	err := s.tx.exec(ctx, "RELEASE "+savepoint)
	if isMySQL(err, errNoSuchSavepoint) {
		return errEndedEarly
	}
	return err
}

func (s *mysqlSession) explain(ctx context.Context, err error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	if s.savepoints && errors.Is(s.release(ctx, wholeTransaction), errEndedEarly) {
		return errors.Join(err, errEndedEarly)
	}
	return err
}

func (s *mysqlSession) prepare(ctx context.Context) (committed func(), err error) {
	certain := make([]bool, len(s.sends))
	for i, e := range slices.Backward(s.sends) {
		certain[i] = s.tx.conn != nil
		if e.savepoint == "" {
			continue
		}
		// A savepoint that is gone was probably rolled back, but an unseen statement may have released it.
		if err := s.release(ctx, e.savepoint); errors.Is(err, errEndedEarly) {
			certain[i] = false
		} else if err != nil {
			return nil, err
		}
	}
	if s.watching {
		err = s.release(ctx, wholeTransaction)
	} else if s.tx.conn == nil {
		err = s.requireOpen(ctx)
	}
	if err != nil {
		return nil, err
	}
	for _, e := range s.sends {
		e.Await(ctx)
		if err := s.insert(ctx, e.outbox, e.Unwritten()); err != nil {
			return nil, err
		}
	}
	return func() {
		for i, e := range s.sends {
			if certain[i] {
				e.Committed(true)
			} else {
				e.MayCommit()
			}
		}
	}, nil
}
