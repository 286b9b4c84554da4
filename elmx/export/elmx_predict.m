function varargout = elmx_predict(model, X, T)
% Predict from model = load('model.mat'), with one row per sample.
% X holds the columns model.number_inputs, and the cell array T the columns model.text_inputs, if any.
%   [Y, lower, upper] = elmx_predict(...) for a regressor. Y holds the columns model.targets.
%   [labels, outputs, probabilities] = elmx_predict(...) for a classifier, with a column per class.
% If the model was exported with novelty, that is one more output.
count = numel(model.number_inputs);
assert(size(X, 2) == count, 'X must have %d columns.', count);
categories = [];
for k = 1:numel(model.spellings)
    text = strtrim(regexprep(cellstr(T(:, k)), '\s+', ' '));
    spellings = decode(model.spellings{k});
    [~, found] = ismember(text, spellings);
    [~, folded] = ismember(lower(text), spellings);
    found(found == 0) = folded(found == 0);
    found(cellfun(@isempty, text)) = numel(model.spellings{k}) + 1;
    categories(:, k) = model.positions{k}(found + 1);
end
varargout = evaluate(model.program, model.constants, double(X), categories);
assert(~any(isnan(varargout{1}(:))), 'X holds infinity, or NaN that this model cannot fill.');
if isfield(model, 'classes')
    [~, best] = max(varargout{1}, [], 2);
    labels = model.classes(best);
    if iscell(labels), labels = decode(labels); end
    varargout = [{labels}, varargout];
end
assert(nargout <= numel(varargout), 'The model was exported without an interval or novelty.');
end

function results = evaluate(program, c, numbers, categories)
eval(program);
end

function chosen = where(condition, a, b)
chosen = b + zeros(size(condition));
a = a + zeros(size(chosen));
condition = condition & true(size(chosen));
chosen(condition) = a(condition);
end

function text = decode(cells)
text = cellfun(@(bytes) native2unicode(bytes, 'UTF-8'), cells, 'UniformOutput', false);
end
