-- From text to values. A value that can be read in two ways is NULL until its variable is set; see conventions.py.

-- A number with an exponent, or a float of over 15 digits, has lost its last digits.
CREATE MACRO as_id(t) AS CASE
    WHEN NOT (contains(t, '+') OR contains(t, '.0')) THEN t
    WHEN NOT regexp_full_match(t, '-?\d[.,]?\d*[Ee]\+\d+|-?\d{16,}\.0') THEN t END;
-- Ledgers of visits depend on this hash, so it is one that no DuckDB release can change.
CREATE MACRO hashed(t) AS (md5_number(t) >> 65)::BIGINT;

CREATE MACRO as_flag(t) AS CASE
    WHEN t IN ('0', 'false', 'f', 'no', 'n', 'falsch', 'nein', 'faux', 'non', 'falso') THEN false
    WHEN t IN ('1', 'true', 't', 'yes', 'y', 'wahr', 'ja', 'vrai', 'oui', 'verdadero', 'sí') THEN true
    WHEN regexp_full_match(t, '[01][.,]0+') THEN t[1] = '1' END;

CREATE MACRO with_comma(t) AS replace(replace(t, '.', ''), ',', '.');
CREATE MACRO as_number(t) AS try_cast(CASE
    WHEN regexp_full_match(t, '[1-9]\d{0,2}[.,]\d{3}')
        THEN CASE getvariable('decimal') WHEN 'point' THEN replace(t, ',', '') WHEN 'comma' THEN with_comma(t) END
    WHEN regexp_full_match(t, '[1-9]\d{0,2}(\.\d{3})+(,\d+)?') THEN with_comma(t)
    WHEN regexp_full_match(t, '([1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d+)?') THEN replace(t, ',', '')
    WHEN regexp_full_match(t, '\d{1,3}([ \x{a0}\x{202f}''’]\d{3})+([.,]\d+)?')
        THEN replace(regexp_replace(t, '[^\d.,]', '', 'g'), ',', '.')
    ELSE replace(t, ',', '.') END AS DOUBLE);

-- Times are microseconds since 1970.
CREATE MACRO moment(t) AS try(epoch_us(try_cast(t AS TIMESTAMPTZ)));

CREATE MACRO from_epoch(x) AS try_cast(x * CASE getvariable('numbers')
    WHEN 's' THEN 1e6 WHEN 'ms' THEN 1e3 WHEN 'us' THEN 1 WHEN 'ns' THEN 1e-3
    ELSE CASE WHEN x < 1e10 THEN 1e6 WHEN x < 1e13 THEN 1e3 WHEN x < 1e16 THEN 1 ELSE 1e-3 END END AS BIGINT);

CREATE MACRO number_time(t, x) AS CASE
    WHEN getvariable('numbers') = 'excel'
        THEN moment(try(make_timestamp(round((x - 25569) * 86400)::BIGINT * 1000000))::VARCHAR)
    WHEN getvariable('numbers') = 'compact' THEN moment(try_strptime(rpad(t, 14, '0'), '%Y%m%d%H%M%S')::VARCHAR)
    WHEN getvariable('numbers') IS NULL
        AND (regexp_full_match(t, getvariable('day_number')) OR regexp_full_match(t, getvariable('compact_date')))
        THEN NULL
    ELSE from_epoch(x) END;

-- An abbreviation that several zones share, such as IST, is not read.
CREATE MACRO as_zone(z) AS CASE
    WHEN z = '' THEN ''
    WHEN regexp_full_match(z, '(UTC|GMT)?[+-]\d(:\d\d)?') THEN regexp_replace(z, '^\D*([+-])', '\10')
    WHEN regexp_full_match(z, '(UTC|GMT)?[+-]\d\d(:?\d\d){0,2}') THEN ltrim(z, 'UTCGM')
    WHEN contains(z, '/') THEN ' ' || z
    ELSE MAP {'Z': '+00', 'UTC': '+00', 'GMT': '+00', 'EST': '-05', 'EDT': '-04', 'MST': '-07', 'MDT': '-06',
        'PST': '-08', 'PDT': '-07', 'CET': '+01', 'CEST': '+02', 'EET': '+02', 'EEST': '+03', 'JST': '+09'}[upper(z)] END;

-- The parts of `d` are joined by dashes, and a month's name has three letters.
CREATE MACRO as_date(d, has_dots) AS CASE
    WHEN regexp_matches(d, '^\d{4}') THEN try_strptime(d, ['%Y-%m-%d', '%Y-%b-%d'])
    WHEN regexp_matches(d, '(?i)[a-z]') THEN try_strptime(d, ['%d-%b-%y', '%d-%b-%Y', '%b-%d-%y', '%b-%d-%Y'])
    WHEN coalesce(getvariable('dates') = 'dmy', has_dots) THEN try_strptime(d, ['%d-%m-%y', '%d-%m-%Y'])
    WHEN getvariable('dates') = 'mdy' THEN try_strptime(d, ['%m-%d-%y', '%m-%d-%Y']) END::DATE;
CREATE MACRO as_clock(c, half) AS CASE
    WHEN c = '' THEN '0:00:00'
    WHEN half = '' THEN try_cast(c AS TIME)
    ELSE try_strptime(c || half || 'm', ['%I:%M%p', '%I:%M:%S%p', '%I:%M:%S.%f%p'])::TIME END;
CREATE MACRO joined_time(p) AS as_date(regexp_replace(p.date, '(?i)([a-z]{3})?[a-z]*[-/., ]+', '\1-', 'g'), contains(p.date, '.'))
    || ' ' || as_clock(replace(p.clock, ',', '.'), p.half) || as_zone(p.zone);
-- The lambda gives the parts a name, so that the text is matched once.
CREATE MACRO written_time(t) AS moment(list_transform([regexp_extract(t,
    '(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\w+[-/., ]+\w+[-/., ]+\d+)(?:(?:[t:_]|,?\s+(?:at )?)'
    || '(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)[\s\x{202f}]*(?:([ap])\.?m\b\.?)?\s*(\S*)(?: \(.*\))?)?$',
    ['date', 'clock', 'half', 'zone'])], lambda p: joined_time(p))[1]);

CREATE MACRO any_time(t) AS CASE
    WHEN contains(t, '-')
        AND regexp_full_match(t, '\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z| UTC|[+-]\d\d(:?\d\d)?)?)?') THEN moment(t)
    WHEN regexp_full_match(t, '\d+([.,]\d+)?') THEN number_time(t, replace(t, ',', '.')::DOUBLE)
    WHEN regexp_full_match(t, '\d{1,3}([,. \x{a0}\x{202f}]\d{3}){2,}([.,]\d+)?|\d\.\d{9,}[eE]\+?\d+')
        THEN from_epoch(as_number(t))
    WHEN regexp_matches(t, '^\d{8}T\d{6}')
        THEN moment(regexp_replace(t, '^(....)(..)(..)T(..)(..)', '\1-\2-\3 \4:\5:'))
    ELSE written_time(regexp_replace(t, '([+-]\d{4}) [A-Z+-]\w+( m=\S+)?$', '\1')) END;  -- Go names the zone twice

CREATE MACRO patterned_time(t) AS moment(try_strptime(t, getvariable('pattern'))::VARCHAR);
CREATE MACRO as_time(t) AS CASE WHEN getvariable('patterned') THEN patterned_time(t) ELSE any_time(t) END;
