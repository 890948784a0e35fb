#include "base/os/terminal.h"

#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#include "base/text.h"

/* One character as it is shown. */
struct glyph {
    char text[12];
    int width;
};

/* Damper's text is UTF-8 whatever the user's locale is. This lasts as long as the process. */
static locale_t utf8_locale(void)
{
    static locale_t locale;
    if (!locale)
        locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    return locale;
}

/* These reorder the text that follows them. */
static bool is_bidi_control(wchar_t code)
{
    return (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

static struct glyph next_wide_glyph(const char **text)
{
    struct glyph glyph = {.width = -1};
    wchar_t code = 0;
    locale_t previous = uselocale(utf8_locale());
    size_t size = mbrtowc(&code, *text, strnlen(*text, 4), &(mbstate_t){0});
    if (size <= 4 && !is_bidi_control(code))
        glyph.width = wcwidth(code);
    uselocale(previous);

    if (glyph.width >= 0)
        memcpy(glyph.text, *text, size);
    else if (size <= 4)
        glyph.width = snprintf(glyph.text, sizeof glyph.text, "\\u%04x", (unsigned)code);
    else
        glyph.width = snprintf(glyph.text, sizeof glyph.text, "\\x%02x", (unsigned char)**text);
    *text += size <= 4 ? size : 1;
    return glyph;
}

static struct glyph next_glyph(const char **text)
{
    unsigned char byte = (unsigned char)**text;
    if (byte >= 0x80)
        return next_wide_glyph(text);
    ++*text;
    struct glyph glyph = {.text = {(char)byte}, .width = 1};
    if (byte == '\n' || byte == '\t')
        glyph = (struct glyph){.text = {'\\', byte == '\n' ? 'n' : 't'}, .width = 2};
    else if (byte < ' ' || byte == 0x7f)
        glyph.width = snprintf(glyph.text, sizeof glyph.text, "\\x%02x", byte);
    return glyph;
}

int terminal_text_width(const char *text)
{
    int width = 0;
    while (text && *text)
        width += next_glyph(&text).width;
    return width;
}

bool terminal_is_capable(FILE *stream)
{
    return isatty(fileno(stream)) && !text_equal(getenv("TERM"), "dumb");
}

void terminal_write_cut(FILE *stream, enum style style, const char *text, int columns)
{
    static const char *const codes[] = {[STYLE_BOLD] = "1",
                                        [STYLE_DIM] = "2",
                                        [STYLE_GOOD] = "32",
                                        [STYLE_WARN] = "33",
                                        [STYLE_BAD] = "31"};
    bool styled = codes[style] && text_equal(getenv("NO_COLOR"), "") && terminal_is_capable(stream);
    bool cut = terminal_text_width(text) > columns;
    int room = cut ? columns - 3 : columns;
    if (styled)
        fprintf(stream, "\033[%sm", codes[style]);
    while (text && *text) {
        struct glyph glyph = next_glyph(&text);
        room -= glyph.width;
        if (room < 0)
            break;
        fputs(glyph.text, stream);
    }
    fputs(cut ? "..." : "", stream);
    fputs(styled ? "\033[0m" : "", stream);
}

void terminal_write(FILE *stream, enum style style, const char *text)
{
    terminal_write_cut(stream, style, text, INT_MAX);
}

void terminal_line(FILE *stream, enum style style, const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(line, sizeof line, format, arguments);
    va_end(arguments);
    terminal_write(stream, style, line);
    fputc('\n', stream);
}

int terminal_columns(FILE *stream)
{
    struct winsize size;
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

bool terminal_has_unicode(void)
{
    const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    for (size_t i = 0; i < G_N_ELEMENTS(variables); i++) {
        const char *locale = getenv(variables[i]);
        if (locale && *locale)
            return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
    }
    return false;
}
