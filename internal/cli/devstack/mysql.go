package devstack

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/go-sql-driver/mysql"
)

// MySQL is a private MySQL or MariaDB server. It is safe for concurrent use.
type MySQL struct {
	server
	program string
	args    []string
}

// StartMySQL starts the first MySQL or MariaDB on PATH, and returns once it accepts clients. ctx applies only to
// startup.
func StartMySQL(ctx context.Context, cfg Config) (*MySQL, error) {
	m := &MySQL{args: cfg.MySQLArgs}
	if bin := locate("mysqld", "mysqld", mysqlDirs); bin != "" {
		m.program = filepath.Join(bin, "mysqld")
	} else if bin := locate("mariadbd", "mariadbd", mysqlDirs); bin != "" {
		m.program = filepath.Join(bin, "mariadbd")
	} else {
		return nil, errors.New(`neither MySQL nor MariaDB is installed: run "apt install mariadb-server-core ` +
			`mariadb-client-core" or "brew install mariadb", or put the directory of mysqld or mariadbd on PATH`)
	}
	err := m.open(ctx, cfg, kind{
		name: "MySQL", ports: 1, stop: syscall.SIGTERM, abort: syscall.SIGKILL,
		prepare: m.prepare, commands: m.commands, ping: m.ping,
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// DSN returns the address of an empty database, for a user with all privileges, in go-sql-driver/mysql's format.
func (m *MySQL) DSN() string { return m.config().FormatDSN() }

func (m *MySQL) config() *mysql.Config {
	cfg := mysql.NewConfig()
	cfg.User, cfg.Passwd, cfg.Net, cfg.Addr, cfg.DBName = account, m.password, "tcp", address(m.ports[0]), "dev"
	return cfg
}

// prepare creates the data directory, unless it already exists.
func (m *MySQL) prepare(ctx context.Context) error {
	if _, err := os.Stat(m.home.path("data")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// An interrupted installation must not leave something that looks like a database.
	draft := m.home.path("data.new")
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	// The new root user has no password. The first start locks it before the server accepts clients.
	install := m.command(m.program, draft, "--initialize-insecure")
	if bin := filepath.Dir(m.program); exists(filepath.Join(bin, "mariadbd")) {
		install = m.command(filepath.Join(bin, "..", "bin", "mariadb-install-db"), draft,
			"--skip-test-db", "--skip-name-resolve", "--innodb-log-file-size=8M")
	}
	if _, err := m.run(ctx, install); err != nil {
		return err
	}
	return os.Rename(draft, m.home.path("data"))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (m *MySQL) commands() ([]*exec.Cmd, error) {
	err := m.home.write("init.sql", fmt.Sprintf(`CREATE DATABASE IF NOT EXISTS dev;
CREATE USER IF NOT EXISTS '%[1]s'@'%%' IDENTIFIED BY '%[2]s';
GRANT ALL ON *.* TO '%[1]s'@'%%' WITH GRANT OPTION;
ALTER USER 'root'@'localhost' ACCOUNT LOCK;
`, account, m.password))
	cmd := m.command(m.program, m.home.path("data"), slices.Concat([]string{
		"--bind-address=" + host, "--port=" + strconv.Itoa(m.ports[0]), "--skip-name-resolve", "--loose-mysqlx=OFF",
		// The path of a socket may be at most about 100 bytes, so it is relative to the data directory.
		"--socket=socket", "--init-file=" + m.home.path("init.sql"), "--max-connections=400",
	}, m.args)...)
	return []*exec.Cmd{cmd}, err
}

func (m *MySQL) command(program, data string, args ...string) *exec.Cmd {
	first := []string{"--no-defaults", "--datadir=" + data, "--tmpdir=" + m.home.dir}
	if os.Geteuid() == 0 {
		first = append(first, "--user=root")
	}
	return command(program, append(first, args...)...)
}

func (m *MySQL) ping(ctx context.Context) error {
	cfg := m.config()
	cfg.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	return db.PingContext(ctx)
}
