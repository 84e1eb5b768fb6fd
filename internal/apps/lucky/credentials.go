package lucky

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/golang-jwt/jwt/v5"

	"github.com/backstopmq/backstop/internal/apps/lucky/input"
)

const (
	guestCookie = "lucky_guest"
	guestLife   = 30 * 24 * time.Hour
	loginLife   = 24 * time.Hour

	// The values of a JWT's audience claim.
	forGuest = "guest"
	forHost  = "host"

	minPassword, maxPassword = 10, 200
	passwordRounds           = 600_000
)

var (
	errLogin         = input.Refuse(http.StatusUnauthorized, "Log in as the host.", "请以主持人身份登录。")
	errWrongPassword = input.Refuse(http.StatusUnauthorized,
		"Wrong password. If you have lost it, start Lucky with --reset-password.", "密码错误。如已遗忘，请使用 --reset-password 启动 Lucky。")
	errScreenKey = input.Refuse(http.StatusUnauthorized,
		"This link has no valid key. Open the big screen from the host's page.", "大屏链接缺少密钥，请从主持人页面打开。")
)

// keys creates and verifies credentials. All of them are derived from one secret in the database, so they are
// valid on every replica and after a restart.
type keys struct{ secret []byte }

func (k keys) derive(purpose string, n int64) []byte {
	mac := hmac.New(sha256.New, k.secret)
	fmt.Fprintf(mac, "%s %d", purpose, n)
	return mac.Sum(nil)
}

// typable encodes the first 80 bits of key as 16 characters that are easy to type.
func typable(key []byte) string { return strings.ToLower(base32.StdEncoding.EncodeToString(key[:10])) }

func (k keys) screenKey(activity int64) string    { return typable(k.derive("screen", activity)) }
func (k keys) firstPassword(version int64) string { return typable(k.derive("password", version)) }

func (k keys) hashPassword(password string) ([]byte, error) {
	return pbkdf2.Key(sha256.New, password, k.derive("salt", 0), passwordRounds, sha256.Size)
}

func (k keys) sign(audience, subject string, life time.Duration) (string, error) {
	expires := jwt.NewNumericDate(time.Now().Add(life))
	claims := jwt.RegisteredClaims{ID: rand.Text(), Audience: jwt.ClaimStrings{audience}, Subject: subject, ExpiresAt: expires}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(k.secret)
}

// subject returns the token's subject, or "" if the token is not valid for the audience.
func (k keys) subject(audience, token string) string {
	var claims jwt.RegisteredClaims
	_, err := jwt.ParseWithClaims(token, &claims, func(*jwt.Token) (any, error) { return k.secret, nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Alg()}), jwt.WithAudience(audience), jwt.WithExpirationRequired())
	if err != nil {
		return ""
	}
	return claims.Subject
}

// browser returns the browser id from the guest's signed cookie. If the request has no valid cookie, it sets a
// new one. Checking in links a participant to this id.
func (a *app) browser(c *call) (id string, fresh bool, err error) {
	name := a.cfg.named(guestCookie)
	if cookie, err := c.r.Cookie(name); err == nil {
		if id := a.keys.subject(forGuest, cookie.Value); id != "" {
			return id, false, nil
		}
	}
	id = rand.Text()
	token, err := a.keys.sign(forGuest, id, guestLife)
	if err != nil {
		return "", false, err
	}
	http.SetCookie(c.w, &http.Cookie{
		Name: name, Value: token, Path: "/", MaxAge: int(guestLife.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: a.guestURL == "https://"+c.r.Host,
	})
	return id, true, nil
}

func (a *app) screenOnly(c *call) error {
	if !hmac.Equal([]byte(c.r.URL.Query().Get("key")), []byte(a.keys.screenKey(c.activity))) {
		return errScreenKey
	}
	return nil
}

// login returns the request's token, and a hash of its signed part. The same signature can be written in several ways,
// so the whole token does not identify a login.
func (c *call) login() (token string, hash []byte) {
	token = strings.TrimPrefix(c.r.Header.Get("Authorization"), "Bearer ")
	sum := sha256.Sum256([]byte(token[:max(0, strings.LastIndex(token, "."))]))
	return token, sum[:]
}

func (a *app) hostOnly(c *call) error {
	token, hash := c.login()
	version := a.keys.subject(forHost, token)
	if version == "" {
		return errLogin
	}
	var valid bool
	err := a.db.QueryRowContext(c.ctx, `
		SELECT password_version::text = $1 AND NOT EXISTS (SELECT FROM logouts WHERE login = $2) FROM settings`,
		version, hash).Scan(&valid)
	if err == nil && !valid {
		return errLogin
	}
	return err
}

// logOut ends the request's login on every replica. Other logins continue.
func (a *app) logOut(c *call) (done, error) {
	_, hash := c.login()
	_, err := a.db.ExecContext(c.ctx, `
		WITH expired AS (DELETE FROM logouts WHERE expires_at < now())
		INSERT INTO logouts VALUES ($1, now() + $2::interval) ON CONFLICT DO NOTHING`, hash, loginLife)
	return done{}, err
}

// password is the host's password. Its hash is nil while the generated initial password is in use.
type password struct {
	hash    []byte
	version int64
}

func (a *app) readPassword(ctx context.Context) (p password, err error) {
	err = a.db.QueryRowContext(ctx, `SELECT password_hash, password_version FROM settings`).Scan(&p.hash, &p.version)
	return p, err
}

type passwordBody struct {
	Password string `json:"password"`
}

type login struct {
	Token string `json:"token"`
}

func (a *app) newLogin(version int64) (login, error) {
	token, err := a.keys.sign(forHost, strconv.FormatInt(version, 10), loginLife)
	return login{token}, err
}

func (a *app) logIn(c *call, body passwordBody) (login, error) {
	p, err := a.readPassword(c.ctx)
	if err != nil {
		return login{}, err
	}
	given, want := []byte(strings.TrimSpace(body.Password)), []byte(a.keys.firstPassword(p.version))
	if p.hash != nil {
		if given, err = a.keys.hashPassword(body.Password); err != nil {
			return login{}, err
		}
		want = p.hash
	}
	if !hmac.Equal(given, want) {
		return login{}, errWrongPassword
	}
	return a.newLogin(p.version)
}

// setPassword changes the host's password, which ends all logins, and returns a new login.
func (a *app) setPassword(c *call, body passwordBody) (login, error) {
	if n := utf8.RuneCountInString(body.Password); n < minPassword || n > maxPassword {
		return login{}, input.Bad("Choose a password of %d to %d characters.", "密码须为 %d 到 %d 个字符。", minPassword, maxPassword)
	}
	hash, err := a.keys.hashPassword(body.Password)
	if err != nil {
		return login{}, err
	}
	var version int64
	err = a.db.QueryRowContext(c.ctx, `
		UPDATE settings SET password_hash = $1, password_version = password_version + 1 RETURNING password_version`, hash).Scan(&version)
	if err != nil {
		return login{}, err
	}
	return a.newLogin(version)
}
