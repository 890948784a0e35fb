#include "net/kube/yaml.h"

#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/os/file.h"
#include "base/text.h"

/* An alias can name its own parent, or multiply a small file. */
enum { FILE_MAX = 16 << 20, DEPTH_MAX = 32, VALUES_MAX = 1000000 };

struct reader {
    const char *path;
    yaml_document_t document;
    size_t values;
    struct error *error;
};

static json_t *convert(struct reader *reader, int index, int depth);

static json_t *refuse(struct reader *reader, yaml_mark_t where, const char *problem)
{
    error_set(reader->error, ERROR_INVALID, "%s:%zu: %s", reader->path, where.line + 1, problem);
    return NULL;
}

static json_t *convert_scalar(const yaml_node_t *node)
{
    const char *text = (const char *)node->data.scalar.value;
    if (node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return json_string(text);
    if (!*text || text_equal(text, "~") || strcasecmp(text, "null") == 0)
        return json_null();
    if (strcasecmp(text, "true") == 0)
        return json_true();
    return strcasecmp(text, "false") == 0 ? json_false() : json_string(text);
}

static json_t *convert_sequence(struct reader *reader, const yaml_node_t *node, int depth)
{
    json_t *array = json_array();
    const yaml_node_item_t *item = node->data.sequence.items.start;
    for (; item < node->data.sequence.items.top; item++) {
        if (json_array_append_new(array, convert(reader, *item, depth + 1)) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

static bool add_pair(struct reader *reader, json_t *object, const yaml_node_pair_t *pair, int depth)
{
    const yaml_node_t *key = yaml_document_get_node(&reader->document, pair->key);
    if (key->type != YAML_SCALAR_NODE)
        return refuse(reader, key->start_mark, "a key must be text");
    const char *name = (const char *)key->data.scalar.value;
    json_t *value = convert(reader, pair->value, depth + 1);
    if (text_equal(name, "<<") && json_is_object(value))
        return json_object_update_missing_new(object, value) == 0;
    return json_object_set_new(object, name, value) == 0;
}

static json_t *convert_mapping(struct reader *reader, const yaml_node_t *node, int depth)
{
    json_t *object = json_object();
    const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
    for (; pair < node->data.mapping.pairs.top; pair++) {
        if (!add_pair(reader, object, pair, depth)) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

static json_t *convert(struct reader *reader, int index, int depth)
{
    const yaml_node_t *node = yaml_document_get_node(&reader->document, index);
    if (!node)
        return json_null();
    if (depth > DEPTH_MAX || ++reader->values > VALUES_MAX)
        return refuse(reader, node->start_mark, "nested too deeply, or too many values");
    if (node->type == YAML_SCALAR_NODE)
        return convert_scalar(node);
    if (node->type == YAML_SEQUENCE_NODE)
        return convert_sequence(reader, node, depth);
    return convert_mapping(reader, node, depth);
}

static json_t *parse(struct reader *reader, const struct buffer *text)
{
    yaml_parser_t parser;
    json_t *value = NULL;
    (void)fail_memory(reader->error); /* the only cause that goes unnamed below */
    if (!yaml_parser_initialize(&parser))
        return NULL;
    yaml_parser_set_input_string(&parser, (const unsigned char *)text->data, text->size);
    if (yaml_parser_load(&parser, &reader->document)) {
        value = convert(reader, 1, 0);
        yaml_document_delete(&reader->document);
    } else if (parser.error == YAML_READER_ERROR) {
        error_set(reader->error, ERROR_INVALID, "%s: %s at byte %zu; save it as UTF-8 text",
                  reader->path, parser.problem, parser.problem_offset);
    } else if (parser.problem) {
        refuse(reader, parser.problem_mark, parser.problem);
    }
    yaml_parser_delete(&parser);
    return value;
}

json_t *yaml_read_file(const char *path, struct error *error)
{
    struct buffer text = {0};
    struct error cause;
    if (!OLD_file_read_text(path, FILE_MAX, &text, error))
        return NULL;
    json_t *value = parse(&(struct reader){.path = path, .error = &cause}, &text);
    if (!value)
        *error = cause;
    buffer_clear(&text);
    return value;
}
