//go:build slow

package txtest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/cli/devstack"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/upstream"
)

func startMySQL(t *testing.T, args ...string) *devstack.MySQL {
	t.Helper()
	server, err := devstack.StartMySQL(t.Context(), devstack.Config{MySQLArgs: args})
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	return server
}

// The steps share a server of their own, because they change its global settings and stop it.
func TestMySQLServerThatSomeoneElseConfigured(t *testing.T) {
	t.Parallel()
	server := startMySQL(t, "--max-allowed-packet=1M", "--character-set-server=latin1", "--default-time-zone=+08:00",
		"--default-storage-engine=MyISAM", "--sql-mode=", "--innodb-rollback-on-timeout", "--log-bin=binlog")
	start := func(t *testing.T) *shop {
		s := startShopOn(t, mysqlPair(""), server.DSN())
		s.exec(`ALTER TABLE orders ENGINE = InnoDB`)
		s.exec(`ALTER TABLE invoices ENGINE = InnoDB`)
		return s
	}

	t.Run("the largest body is stored and sent although max_allowed_packet is 1 MiB", func(t *testing.T) {
		s := start(t)
		p, large := s.startSender(upstream.Config{}), message("large")
		large.Body = strings.Repeat("0123456789", 8<<20/10)
		must(t, s.own(func(x tx) error { return p.unchecked.SendTx(t.Context(), x.handle, large) }))
		s.consume("orders.unchecked", func(x tx, d consumer.Delivery[string]) error {
			return x.insert("invoices", fmt.Sprint(d.Body == large.Body))
		})
		s.await(`SELECT item FROM invoices`, hexKey("true"))
	})

	t.Run("a read-only server is refused even for a privileged user, and uses no attempt", func(t *testing.T) {
		s := start(t)
		p := s.startSender(upstream.Config{})
		must(t, s.managed(func(x tx) error { return p.pay(x, "lost") }))
		s.lose(1)
		must(t, s.managed(func(x tx) error { return p.pay(x, "queued") }))
		setReadOnly := func(value string) {
			_, err := s.DB.Exec(`SET GLOBAL read_only = ` + value)
			must(t, err)
		}
		setReadOnly("1")
		defer setReadOnly("0")
		expectError(t, s.managed(func(x tx) error { return p.pay(x, "refused") }), "read-only")
		expectError(t, s.own(func(x tx) error { return p.pay(x, "refused") }), "read-only")
		c := s.consumeWith(consumer.Config{}, consumer.Subscription[string]{Topic: "orders.paid"}, insertInto("invoices"))
		s.WaitFor("Ready to name the cause", func() error {
			if err := c.Ready(); err == nil || !strings.Contains(err.Error(), "read-only") {
				return fmt.Errorf("it returns %w", err)
			}
			return nil
		})
		if c := s.billing.WaitForCase("lost", "stuck"); c.Attempts != 0 || !strings.Contains(c.Cause, "read-only") {
			t.Errorf("the case is %+v", c)
		}
		s.expectRows("invoices")

		setReadOnly("0")
		s.billing.WaitForReceipt("lost", "queued")
		s.expectRows("invoices", "lost", "queued")
	})

	t.Run("a crash of the server uses no attempt and no try", func(t *testing.T) {
		s := start(t)
		p := s.startSender(upstream.Config{})
		must(t, s.managed(func(x tx) error { return p.pay(x, "lost") }))
		s.lose(1)
		must(t, s.managed(func(x tx) error { return p.pay(x, "queued") }))
		var killed atomic.Bool
		sub := consumer.Subscription[string]{Topic: "orders.paid", Tries: 1}
		s.consumeWith(consumer.Config{}, sub, func(x tx, d consumer.Delivery[string]) error {
			err := x.insert("invoices", fmt.Sprint(d.Key, " attempt ", d.Attempt))
			if !killed.Swap(true) {
				err = server.Kill()
			}
			return err
		})
		if c := s.billing.WaitForCase("lost", "stuck"); c.Attempts != 0 {
			t.Errorf("the outage used an attempt: %+v", c)
		}
		must(t, server.Start(t.Context()))
		s.billing.WaitForReceipt("lost", "queued")
		s.expectRows("invoices", "lost attempt 1", "queued attempt 0")
	})

	t.Run("the documented privileges are enough", func(t *testing.T) {
		s := start(t)
		cfg, err := mysql.ParseDSN(s.DatabaseURL)
		must(t, err)
		s.exec(`CREATE USER shop IDENTIFIED BY '` + cfg.Passwd + `'`)
		for _, table := range []string{"backstop_outbox", "backstop_outbox_parts", "backstop_inbox", "orders", "invoices"} {
			s.exec(`GRANT SELECT, INSERT, UPDATE, DELETE ON ` + table + ` TO shop`)
		}
		cfg.User = "shop"
		s.client = sqlClient(s, s.open("mysql", cfg.FormatDSN()))
		must(t, errors.Join(upstream.Migrate(t.Context(), s.db), consumer.Migrate(t.Context(), s.db)))
		p := s.startSender(upstream.Config{Outbox: upstream.OutboxConfig{Retention: time.Millisecond}})
		must(t, s.managed(func(x tx) error { return p.pay(x, "guarded") }))
		must(t, s.own(func(x tx) error { return p.pay(x, "joined") }))
		s.lose(2)
		c := s.consumeWith(consumer.Config{}, consumer.Subscription[string]{Topic: "orders.paid"}, insertInto("invoices"))
		s.WaitFor("the consumer to be ready", c.Ready)
		s.billing.WaitForReceipt("guarded", "joined")
		s.await(`SELECT id FROM backstop_outbox`)
	})

	t.Run("a setting that cannot work is refused by name", func(t *testing.T) {
		s := start(t)
		refused := func(settings, text string) {
			t.Helper()
			up, err := upstream.New(upstream.Config{BrokerURL: s.BrokerURL, DB: s.open("mysql", s.DatabaseURL+settings)})
			must(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			expectError(t, up.Run(ctx), text)
		}
		refused("?binlog_format=STATEMENT", "binlog_format is STATEMENT")
		refused("?completion_type=CHAIN", "completion_type is CHAIN")
		s.exec(`SET GLOBAL max_allowed_packet = 65536`)
		refused("", "max_allowed_packet is 65536")
		s.exec(`SET GLOBAL max_allowed_packet = 1048576`)
		s.exec(`ALTER TABLE backstop_outbox_parts ENGINE = MyISAM`)
		refused("", "the engine MyISAM")
		s.exec(`DROP TABLE backstop_outbox_parts`)
		refused("", "backstop schema --dialect mysql")
		must(t, upstream.Migrate(t.Context(), s.DB))
	})

	t.Run("connections that reach different servers make guarded sends unsafe", func(t *testing.T) {
		s := start(t)
		var opened atomic.Int64
		db := sql.OpenDB(connector(func() string { return []string{s.DatabaseURL, os.Getenv("BACKSTOP_MYSQL_DSN")}[opened.Add(1)%2] }))
		defer db.Close()
		_, err := bizdb.Outbox.Exists(t.Context(), db)
		must(t, err)
		var log strings.Builder
		bizdb.NewLockProbe(time.Minute).Run(t.Context(), db, slog.New(slog.NewTextHandler(&log, nil)))
		if !strings.Contains(log.String(), "reach different servers") {
			t.Errorf("the log is %q", log.String())
		}
	})
}

// connector chooses the server of each new connection, as a load balancer does.
type connector func() string

func (c connector) Connect(context.Context) (driver.Conn, error) { return c.Driver().Open(c()) }
func (connector) Driver() driver.Driver                          { return mysql.MySQLDriver{} }

func TestMySQLSendsAreStoredWhereALoaderOrTheProbeCannotBeTrusted(t *testing.T) {
	t.Parallel()
	s := startShop(t, mysqlPair(""))
	single := s.open("mysql", s.DatabaseURL)
	single.SetMaxOpenConns(1)
	dirty := s.open("mysql", s.DatabaseURL+"?transaction_isolation=%27READ-UNCOMMITTED%27")
	if dirty.Ping() != nil { // the variable's name in older versions of MariaDB
		dirty = s.open("mysql", s.DatabaseURL+"?tx_isolation=%27READ-UNCOMMITTED%27")
	}
	for key, db := range map[string]*sql.DB{"one-connection": single, "dirty-reads": dirty, "ordinary": s.DB} {
		p := s.startSender(upstream.Config{DB: db})
		must(t, s.managed(func(x tx) error { return p.unchecked.SendTx(t.Context(), x.handle, message(key)) }))
	}
	must(t, s.gives(`SELECT concat(o.key, ' ', resend) FROM backstop_outbox o`, "one-connection copy", "dirty-reads copy"))
}

// linkToMySQL returns a pool whose connections go through a link that the test can cut.
func (s *shop) linkToMySQL() (*testlink.Link, *sql.DB) {
	cfg, err := mysql.ParseDSN(s.DatabaseURL)
	must(s.t, err)
	link := testlink.New(s.t, "//"+cfg.Addr)
	cfg.Addr = strings.TrimPrefix(link.URL, "//")
	return link, s.open("mysql", cfg.FormatDSN())
}

func TestMySQLMessageFollowsACommitWhoseOutcomeTheSenderNeverLearns(t *testing.T) {
	t.Parallel()
	s := startShop(t, mysqlPair(""))
	p := s.startSender(upstream.Config{Outbox: upstream.OutboxConfig{SweepEvery: 200 * time.Millisecond}})
	s.consume("orders.paid", insertInto("invoices"))
	for key, lost := range map[string]testlink.Direction{"reply-lost": testlink.FromServer, "commit-lost": testlink.ToServer} {
		for way, pay := range map[string]func(client) func(func(tx) error) error{
			"guarded": func(c client) func(func(tx) error) error { return c.managed },
			"joined":  func(c client) func(func(tx) error) error { return c.own },
		} {
			link, db := s.linkToMySQL()
			key, result := way+"-"+key, make(chan error, 1)
			go func() {
				result <- pay(sqlClient(s, db))(func(x tx) error {
					defer link.Lose(lost)
					return p.pay(x, key)
				})
			}()
			if lost == testlink.FromServer {
				s.await(`SELECT count(*) FROM orders WHERE item = '`+hexKey(key)+`'`, "1")
			} else {
				s.WaitFor("the COMMIT", func() error {
					if !link.HasLost("COMMIT") {
						return errors.New("it is not sent yet")
					}
					return nil
				})
			}
			link.Cut()
			if <-result == nil {
				t.Errorf("%s: the sender saw a commit", key)
			}
		}
	}
	s.billing.WaitForReceipt("guarded-reply-lost", "joined-reply-lost")
	if c := s.billing.WaitForCase("guarded-commit-lost", "closed"); c.Outcome != "void" {
		t.Errorf("the case is %+v", c)
	}
	s.expectRows("invoices", "guarded-reply-lost", "joined-reply-lost")
}

func TestMySQLHandlerWithAHalfOpenConnectionDoesNotBlockItsMessage(t *testing.T) {
	t.Parallel()
	s := startShop(t, mysqlPair(""))
	link, db := s.linkToMySQL()
	s.client = sqlClient(s, db)
	var frozen atomic.Bool
	sub := consumer.Subscription[string]{Topic: "orders.paid", Timeout: time.Second}
	db.SetMaxIdleConns(0)
	s.consumeWith(consumer.Config{}, sub, func(x tx, d consumer.Delivery[string]) error {
		if !frozen.Swap(true) {
			link.HalfOpen()
		}
		return x.insert("invoices", d.Key)
	})
	must(t, s.startSender(upstream.Config{DB: s.DB}).paid.Send(t.Context(), message("1042")))
	s.billing.WaitForReceipt("1042")
	s.expectRows("invoices", "1042")
}
