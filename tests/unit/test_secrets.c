/* Secrets from commands and files, and the expiry of tokens. Commands run in a scratch folder. */
#include <fcntl.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "config/secret_file.h"
#include "kafka/token.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

/* No message may show this. */
#define SECRET "hunter2"

static char folder[] = "/tmp/walferry-secrets-XXXXXX";
static Error error;

static Secret from_command(const char *command)
{
    return (Secret){.setting = "a.b_command", .command = (char *)command, .timeout = SECONDS(30)};
}

static void assert_gives(Secret secret, const char *refused, const char *expected)
{
    char *text = secret_obtain(&secret, refused, (Patience){0}, &error);

    if (text == NULL)
        fail_msg("%s", error.message);
    assert_string_equal(text, expected);
    free(text);
}

static void assert_error(const char *message)
{
    if (strstr(error.message, message) == NULL)
        fail_msg("expected\n%s\nin\n%s", message, error.message);
    assert_true(error_is_transient(&error));
    assert_null(strstr(error.message, SECRET));
}

static void write_to(const char *name, const char *content)
{
    FILE *file = fopen(name, "w");

    assert_non_null(file);
    assert_true(fputs(content, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

/* This process adopts orphans, as process 1 does, so one that was not reaped would still exist. */
static void assert_child_is_gone(void)
{
    char *pid = secret_file_read("child", &error);

    assert_non_null(pid);
    assert_int_equal(kill((pid_t)strtol(pid, NULL, 10), 0), -1);
    assert_int_equal(unlink("child"), 0);
    free(pid);
}

static void each_failure_is_named(void **state)
{
    static const char *const cases[][2] = {
        {"echo " SECRET "; echo " SECRET " >&2; exit 3", "a.b_command exited with status 3; "},
        {"/missing/" SECRET, "status 127, as the shell does for a program that it cannot find"},
        {"/dev/null", "status 126, as the shell does for a program that it cannot run"},
        {"echo " SECRET "; kill -TERM $$", "was killed by signal 15"},
        {"yes " SECRET, "printed more than 64 kB"},
        {"printf %065537d 0", "printed more than 64 kB"},
        {"echo " SECRET " >&2", "printed nothing"},
        {"echo Welcome; echo " SECRET, "printed more than one line"},
        {"printf '" SECRET "\\0'", "printed a NUL byte"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        Secret secret = from_command(cases[i][0]);

        assert_null(secret_obtain(&secret, NULL, (Patience){0}, &error));
        assert_error(cases[i][1]);
    }
}

static void output_up_to_the_limit_is_taken(void **state)
{
    char *zeroes = xprintf("%0*d", COMMAND_MAX_OUTPUT, 0);

    (void)state;
    assert_gives(from_command("printf %065536d 0"), NULL, zeroes);
    assert_gives(from_command("head -c 1000000 /dev/zero >&2; printf ' a b \\r\\n'"), NULL,
                 " a b ");
    free(zeroes);
}

static void nothing_of_a_command_is_left(void **state)
{
    Secret hanging = from_command("trap '' TERM; sleep 60 & echo $! > child; wait");
    Patience hurried;

    (void)state;
    assert_gives(from_command("sleep 60 & echo $! > child; echo a"), NULL, "a");
    assert_child_is_gone();

    /* A caller that gives up leaves no outcome for the next one. */
    hurried = (Patience){.give_up_at = clock_now() + 1000};
    assert_null(secret_obtain(&hanging, NULL, hurried, &error));
    assert_int_equal(error.kind, ERROR_STOPPED);
    assert_child_is_gone();

    hanging.timeout = 1000;
    assert_null(secret_obtain(&hanging, NULL, (Patience){0}, &error));
    assert_error("did not finish within 1.0 s");
    assert_child_is_gone();
}

static void a_command_inherits_no_descriptor_and_no_signal_state(void **state)
{
    int inheritable = open("/dev/null", O_RDONLY);
    sigset_t blocked;

    (void)state;
    assert_true(inheritable >= 0);
    assert_true(signal(SIGPIPE, SIG_IGN) != SIG_ERR);
    assert_int_equal(sigemptyset(&blocked) | sigaddset(&blocked, SIGHUP), 0);
    assert_int_equal(pthread_sigmask(SIG_BLOCK, &blocked, NULL), 0);
    /* The fourth descriptor is that of the listing itself. */
    assert_gives(from_command("exec ls -m /proc/self/fd"), NULL, "0, 1, 2, 3");
    assert_gives(from_command("cat; readlink /proc/self/fd/0"), NULL, "/dev/null");
    /* The last seven digits are the first 28 signals. Some higher ones belong to the C library. */
    assert_gives(from_command("exec grep -Ec '^Sig(Blk|Ign):.*0{7}$' /proc/self/status"), NULL,
                 "2");
    assert_int_equal(close(inheritable), 0);
}

#define COUNTING "sleep 0.3; echo >> runs; wc -l < runs"

static void *obtain_count(void *refused)
{
    Secret secret = from_command(COUNTING);
    Error own;

    return secret_obtain(&secret, refused, (Patience){0}, &own);
}

static void assert_all_get(char *refused, const char *expected)
{
    pthread_t threads[32];

    for (size_t i = 0; i < LENGTH_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, obtain_count, refused), 0);
    for (size_t i = 0; i < LENGTH_OF(threads); i++) {
        void *text;

        assert_int_equal(pthread_join(threads[i], &text), 0);
        assert_non_null(text);
        assert_string_equal(text, expected);
        free(text);
    }
}

static void threads_share_one_run_until_its_secret_is_refused(void **state)
{
    (void)state;
    assert_all_get(NULL, "1");
    assert_all_get("1", "2");
    assert_int_equal(unlink("runs"), 0);
}

static void a_file_is_read_again_and_outlasts_its_replacement(void **state)
{
    Secret secret = {.setting = "a.b_file", .file = "secret"};

    (void)state;
    write_to("secret", "one\n");
    assert_gives(secret, NULL, "one");
    write_to("secret", "two\n");
    assert_gives(secret, NULL, "two");
    write_to("secret", "");
    assert_gives(secret, NULL, "two");
    assert_int_equal(unlink("secret"), 0);
    assert_gives(secret, NULL, "two");
}

static char *encoded(const char *before, const char *text, const char *after)
{
    unsigned char out[400];

    assert_true(EVP_EncodeBlock(out, (const unsigned char *)text, (int)strlen(text)) > 0);
    for (unsigned char *c = out; *c != '\0'; c++)
        *c = *c == '+' ? '-' : *c == '/' ? '_' : *c == '=' ? '\0' : *c;
    return xprintf("%s%s%s", before, out, after);
}

#define SIGNED "https://kafka.example.com/?Action=kafka-cluster%3AConnect&"

static void a_token_tells_its_expiry(void **state)
{
    static const struct {
        const char *text;
        int64_t expiry;
    } cases[] = {
        {"{\"exp\":1800000000}", 1800000000000},
        {"{\"exp\": 1800000000}", 1800000000000},
        {"{\"sub\":\"???~~~>>>\",\"exp\":1800000000.5}", 1800000000500},
        {"{\"exp\":99999999999999999999999}", 100000000000000},
        {"{\"exp\":\"soon\"}", 0},
        {"{\"exp\":-1}", 0},
        {"{\"exp\":18", 0},
        {"[1]", 0},
        {SIGNED "X-Amz-Date=20270115T080000Z&X-Amz-Expires=900&User-Agent=a", 1800000900000},
        {SIGNED "X-Amz-Expires=60&X-Amz-Date=20270115T080000Z", 1800000060000},
        {SIGNED "X-Amz-Date=today&X-Amz-Expires=900", 0},
        {SIGNED "X-Amz-Date=20270115T080000Z", 0},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        bool is_url = *cases[i].text == 'h';
        char *token = encoded(is_url ? "" : "e30.", cases[i].text, is_url ? "" : ".c2ln");

        assert_int_equal(token_read_expiry(token), cases[i].expiry);
        free(token);
    }
    assert_int_equal(token_read_expiry("ya29.a0Af-_!"), 0);
    assert_int_equal(token_read_expiry("."), 0);
    assert_int_equal(token_read_expiry("a"), 0);
}

static void what_is_no_usable_token_is_refused(void **state)
{
    char *expired = encoded("e30.", "{\"exp\":1000}", "." SECRET);
    const char *const cases[][2] = {{expired, "a.b_file gave a token that has expired"},
                                    {"{\"accessToken\":\"" SECRET "\"}", "no bare token"},
                                    {"\"" SECRET "\"", "no bare token"},
                                    {"Bearer " SECRET, "no bare token"},
                                    {SECRET "\001auth=", "no bare token"},
                                    {" \n", "no bare token"}};
    Secret secret = {.setting = "a.b_file", .file = "token"};
    Token token;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        write_to("token", cases[i][0]);
        assert_false(token_obtain(&secret, (Patience){0}, &token, &error));
        assert_error(cases[i][1]);
    }
    write_to("token", "\n opaque \n");
    assert_true(token_obtain(&secret, (Patience){0}, &token, &error));
    assert_string_equal(token.text, "opaque");
    assert_int_equal(token.expires - token.renew_at, SECONDS(60));
    free(token.text);
    free(expired);
    assert_int_equal(unlink("token"), 0);
}

static int enter_folder(void **state)
{
    (void)state;
    return mkdtemp(folder) == NULL || chdir(folder) != 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
           signal(SIGCHLD, SIG_IGN) == SIG_ERR;
}

static int remove_folder(void **state)
{
    (void)state;
    return rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_failure_is_named),
        cmocka_unit_test(output_up_to_the_limit_is_taken),
        cmocka_unit_test(nothing_of_a_command_is_left),
        cmocka_unit_test(a_command_inherits_no_descriptor_and_no_signal_state),
        cmocka_unit_test(threads_share_one_run_until_its_secret_is_refused),
        cmocka_unit_test(a_file_is_read_again_and_outlasts_its_replacement),
        cmocka_unit_test(a_token_tells_its_expiry),
        cmocka_unit_test(what_is_no_usable_token_is_refused),
    };

    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
