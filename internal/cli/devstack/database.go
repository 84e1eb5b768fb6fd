package devstack

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/uptrace/bun/driver/pgdriver"
)

// Database is a private PostgreSQL server. It is safe for concurrent use.
type Database struct {
	server
	bin   string
	tls   string              // the certificate and its key
	owner *syscall.Credential // the user it runs as; nil unless this process is root
}

// StartDatabase starts PostgreSQL and returns once it accepts clients. ctx applies only to startup.
func StartDatabase(ctx context.Context, cfg Config) (*Database, error) {
	d := &Database{bin: locate("postgres", "initdb", postgresDirs), tls: cfg.Certificate + cfg.Key}
	if d.bin == "" {
		return nil, errors.New(`PostgreSQL's server is not installed: run "apt install postgresql" or ` +
			`"brew install postgresql@17", or put the directory of its postgres and initdb on PATH`)
	}
	if err := d.open(ctx, cfg, d.describe()); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Database) describe() kind {
	return kind{
		name:     "PostgreSQL",
		ports:    1,
		stop:     syscall.SIGINT,  // "fast" shutdown
		abort:    syscall.SIGQUIT, // "immediate": unlike SIGKILL, it ends busy backends and frees shared memory
		prepare:  d.prepare,
		commands: d.commands,
		ping:     d.ping,
	}
}

// URL returns the address of the database, with the password of a superuser.
func (d *Database) URL() string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(account, d.password),
		Host:     address(d.ports[0]),
		Path:     "/postgres",
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

// RestoreFrom dumps source's database with pg_dump and loads the dump into d.
func (d *Database) RestoreFrom(ctx context.Context, source *Database) error {
	dump := d.home.path("dump")
	if _, err := d.run(ctx, d.client(source, "pg_dump", "--format", "custom", "--file", dump, "postgres")); err != nil {
		return err
	}
	_, err := d.run(ctx, d.client(d, "pg_restore", "--exit-on-error", "--dbname", "postgres", dump))
	return err
}

// client returns a command for a PostgreSQL tool that runs in d's directory and logs in to target.
func (d *Database) client(target *Database, tool string, args ...string) *exec.Cmd {
	cmd := d.command(filepath.Join(d.bin, tool), args...)
	cmd.Env = append(cmd.Env,
		"PGHOST="+host, "PGPORT="+strconv.Itoa(target.ports[0]), "PGUSER="+account, "PGPASSWORD="+target.password)
	return cmd
}

// prepare creates the data directory, unless it already exists.
func (d *Database) prepare(ctx context.Context) error {
	if os.Geteuid() == 0 {
		if err := d.handOver(ctx); err != nil {
			return err
		}
	}
	if _, err := os.Stat(d.home.path("data")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// An interrupted initdb must not leave something that looks like a database.
	draft := d.home.path("data.new")
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	if err := d.writeOwned("initdb-password", rand.Text()); err != nil {
		return err
	}
	args := []string{
		"--pgdata", draft, "--username", account, "--pwfile", d.home.path("initdb-password"),
		"--auth", "password", "--encoding", "UTF8", "--locale", "C",
	}
	if !d.home.kept() {
		// Syncing the empty database to disk takes seconds, and a temporary one need not survive a power
		// failure.
		args = append(args, "--no-sync")
	}
	if _, err := d.run(ctx, d.command(filepath.Join(d.bin, "initdb"), args...)); err != nil {
		return err
	}
	// The real password is set afterwards, because the initdb of PostgreSQL 13 reads only 99 characters of a verifier.
	alter := d.command(filepath.Join(d.bin, "postgres"), "--single", "-D", draft, "-c", "exit_on_error=on", "postgres")
	alter.Stdin = strings.NewReader("ALTER ROLE " + account + " PASSWORD '" + scramVerifier(d.password) + "'\n")
	if _, err := d.run(ctx, alter); err != nil {
		return err
	}
	return os.Rename(draft, d.home.path("data"))
}

// handOver makes an ordinary user the owner of the directory, because PostgreSQL refuses to run as root.
func (d *Database) handOver(ctx context.Context) error {
	u, err := user.Lookup("postgres")
	if err != nil {
		if u, err = user.Lookup("nobody"); err != nil {
			return fmt.Errorf("it refuses to run as root, and there is no user postgres or nobody: %w", err)
		}
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	d.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	if err := os.Chown(d.home.dir, uid, gid); err != nil {
		return err
	}

	for _, path := range []string{d.home.dir, d.bin} {
		reach := d.command("/bin/sh", "-c", `test -x "$0"`, path)
		reach.Dir = "/"
		if _, err := d.run(ctx, reach); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return fmt.Errorf("it refuses to run as root, and user %s cannot reach %q: "+
				"use a directory that all users can access, such as one under /var/tmp, or do not run as root", u.Username, path)
		}
	}
	return nil
}

func (d *Database) commands() ([]*exec.Cmd, error) {
	cmd := d.command(filepath.Join(d.bin, "postgres"),
		"-D", d.home.path("data"),
		"-h", host,
		"-p", strconv.Itoa(d.ports[0]),
		"-c", "unix_socket_directories=",
		"-c", "max_connections=400",
	)
	if d.tls == "" {
		return []*exec.Cmd{cmd}, nil
	}
	pem := d.home.path(tlsFile)
	cmd.Args = append(cmd.Args, "-c", "ssl=on", "-c", "ssl_cert_file="+pem, "-c", "ssl_key_file="+pem)
	return []*exec.Cmd{cmd}, d.writeOwned(tlsFile, d.tls)
}

// writeOwned writes a file that the server can read.
func (d *Database) writeOwned(name, content string) error {
	err := d.home.write(name, content)
	if err == nil && d.owner != nil {
		err = os.Chown(d.home.path(name), int(d.owner.Uid), int(d.owner.Gid))
	}
	return err
}

// scramVerifier returns a password in the form that PostgreSQL stores, with one iteration. The server would use 4,096,
// and repeat them for every connection. They protect a password that can be guessed, but this one is long and random.
func scramVerifier(password string) string {
	sign := func(key []byte, text string) []byte {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	salt := rand.Text()
	salted := sign([]byte(password), salt+"\x00\x00\x00\x01")
	stored, encode := sha256.Sum256(sign(salted, "Client Key")), base64.StdEncoding.EncodeToString
	return "SCRAM-SHA-256$1:" + encode([]byte(salt)) + "$" + encode(stored[:]) + ":" + encode(sign(salted, "Server Key"))
}

func (d *Database) command(path string, args ...string) *exec.Cmd {
	cmd := command(path, args...)
	cmd.Dir = d.home.dir
	cmd.Env = append(cmd.Env, "LC_ALL=C", "TZ=UTC")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: d.owner}
	return cmd
}

func (d *Database) ping(ctx context.Context) error {
	// pgdriver refuses to connect if someone has given the database other values.
	const required = "&client_encoding=UTF8&standard_conforming_strings=on"
	db := sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(d.URL() + required)))
	defer db.Close()
	return db.PingContext(ctx)
}
