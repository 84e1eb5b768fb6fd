// Package devstack runs a private PostgreSQL, a private RabbitMQ and optionally a private MySQL or MariaDB, from the
// programs installed on this machine.
//
// The servers listen on free loopback ports, have random passwords, write to disk as durably as in production,
// and ignore the machine's own configuration. They stop when the process that started them ends, even if it is
// killed.
package devstack

import (
	"context"
	"errors"
	"log/slog"

	"golang.org/x/sync/errgroup"
)

// Config sets where the servers keep their data and how they are set up. The zero value gives temporary
// servers.
type Config struct {
	// Dir keeps data, ports and passwords for the next start, so that the URLs stay the same. If it is empty, a
	// temporary directory is used and then removed.
	//
	// PostgreSQL refuses to run as root. Under root it runs as another user, who must be able to access Dir.
	Dir string

	// Log receives a line when a server is ready or exits unexpectedly. By default nothing is logged.
	Log *slog.Logger

	// MySQL makes [Start] also start MySQL or MariaDB.
	MySQL bool

	// MySQLArgs holds extra arguments for that server.
	MySQLArgs []string

	// BrokerConf holds extra lines for rabbitmq.conf.
	BrokerConf string

	// BrokerAdvanced is the content of RabbitMQ's advanced.config.
	BrokerAdvanced string

	// Certificate and Key, in PEM, also enable TLS: on the database's usual port, and at [Broker.TLSAddress].
	Certificate, Key string
}

// Stack is a running broker and database.
type Stack struct {
	Broker   *Broker
	Database *Database
	MySQL    *MySQL // nil unless [Config.MySQL] is set
}

// Start starts the servers and returns once they accept clients. ctx applies only to startup. After an error,
// nothing is left running.
func Start(ctx context.Context, cfg Config) (*Stack, error) {
	var s Stack
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		s.Broker, err = StartBroker(ctx, cfg)
		return err
	})
	g.Go(func() (err error) {
		s.Database, err = StartDatabase(ctx, cfg)
		return err
	})
	if cfg.MySQL {
		g.Go(func() (err error) {
			s.MySQL, err = StartMySQL(ctx, cfg)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return &s, nil
}

// Env returns the variables that point Backstop at the servers, as NAME=value.
func (s *Stack) Env() []string {
	env := []string{
		"BACKSTOP_AMQP_URL=" + s.Broker.URL(),
		"BACKSTOP_DATABASE_URL=" + s.Database.URL(),
	}
	if s.MySQL != nil {
		env = append(env, "BACKSTOP_MYSQL_DSN="+s.MySQL.DSN())
	}
	return env
}

// Close stops the servers and removes their data, unless [Config.Dir] is set.
func (s *Stack) Close() error {
	var g errgroup.Group
	if s.Broker != nil {
		g.Go(s.Broker.Close)
	}
	if s.Database != nil {
		g.Go(s.Database.Close)
	}
	if s.MySQL != nil {
		g.Go(s.MySQL.Close)
	}
	return g.Wait()
}
